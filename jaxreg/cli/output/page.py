"""What a command has to say, and its two forms: terminal text and one self-contained HTML page."""

import base64
import io
import shutil
import textwrap
import unicodedata
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple

from rich.cells import cell_len, set_cell_size

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2024; background: #fff; max-width: 68rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin-top: 2rem }
p { max-width: 48rem; margin: .5rem 0 }
.advice p { border-left: 4px solid #d9822b; background: #fdf4e9; padding: .5rem .8rem }
.scroll { overflow: auto; width: fit-content; max-width: 100%; margin: .8rem 0 }
pre { font-size: .85rem; overflow-x: auto }
.long { max-height: 34rem; scrollbar-gutter: stable }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap; font-size: .85rem }
th, td { padding: .2rem .5rem; text-align: right; border-bottom: 1px solid #e2e5e9 }
th { position: sticky; top: 0; background: #f2f4f6 }
th:first-child, td:first-child { text-align: left; white-space: normal; min-width: 6rem }
.figures { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr)); gap: 1rem }
figure { margin: 0 } figcaption { color: #555d66; font-size: .9rem } img { width: 100% }
"""


class Chart(NamedTuple):
    name: str  # of its file
    caption: str
    draw: Callable[[Any], object]  # given matplotlib axes

    def render(self, form: str) -> bytes:
        import matplotlib
        from matplotlib.figure import Figure

        content = io.BytesIO()
        # In SVG the text stays text, so the browser finds fonts for any script.
        style = {"svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False}
        with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure(figsize=(6, 4), layout="constrained")
            self.draw(figure.subplots())
            figure.savefig(content, format=form, dpi=150)
        return content.getvalue()


@dataclass
class Section:
    title: str
    paragraphs: Sequence[str] = ()
    table: Sequence[Sequence[str]] = ()  # the first row is the header
    terminal_rows: int | None = None  # how much of a long table a terminal gets
    advice: bool = False
    preformatted: str = ""  # text whose lines and spaces are kept


@dataclass
class Page:
    title: str
    sections: list[Section]

    def text(self) -> str:
        width = min(max(shutil.get_terminal_size().columns, 60), 110)
        lines = [printable(self.title)]
        for section in self._filled():
            lines += ["", printable(section.title)]
            lines += _aligned(section.table[: section.terminal_rows and section.terminal_rows + 1])
            if section.terminal_rows and (hidden := len(section.table) - 1 - section.terminal_rows) > 0:
                lines.append(f"  ... and {hidden:,} more; the report and the JSON have them all")
            lines += [f"  {printable(line)}".rstrip() for line in section.preformatted.splitlines()]
            for paragraph in map(printable, section.paragraphs):
                lines += textwrap.wrap(
                    paragraph, width, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False
                )
        return "\n".join(lines)

    def html(self, charts: Sequence[Chart]) -> str:
        body = [_tag("h1", self.title)]
        for section in self._filled():
            body += ['<section class="advice">' if section.advice else "<section>", _tag("h2", section.title)]
            if section.table:
                head, *rows = section.table
                body += [f'<div class="scroll{" long" * bool(section.terminal_rows)}"><table>', _row("th", head)]
                body += [*(_row("td", row) for row in rows), "</table></div>"]
            if section.preformatted:
                body += ["<pre>", *(escape(printable(line)) for line in section.preformatted.splitlines()), "</pre>"]
            body += [*(_tag("p", paragraph) for paragraph in section.paragraphs), "</section>"]
        body += [_tag("h2", "Figures"), '<div class="figures">']
        for chart in charts:
            source = "data:image/svg+xml;base64," + base64.b64encode(chart.render("svg")).decode()
            image = f'<img alt="{escape(chart.caption)}" src="{source}">'
            body.append(f"<figure>{image}{_tag('figcaption', chart.caption)}</figure>")
        head_tags = [
            '<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            _tag("title", self.title),
            f"<style>{_STYLE}</style>",
        ]
        return "\n".join(['<!doctype html><html lang="en">', *head_tags, *body, "</div></html>\n"])

    def _filled(self) -> list[Section]:
        return [section for section in self.sections if section.paragraphs or section.table or section.preformatted]


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that a name cannot steer a terminal."""
    return "".join(repr(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") else c for c in text)


def _aligned(table: Sequence[Sequence[str]]) -> list[str]:
    rows = [[printable(cell) for cell in row] for row in table]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for first, *rest in rows:
        numbers = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        lines.append("  ".join(["", set_cell_size(first, widths[0]), *numbers]).rstrip())
    return lines


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(printable(text))}</{name}>"


def _row(cell_tag: str, cells: Sequence[str]) -> str:
    return f"<tr>{''.join(_tag(cell_tag, cell) for cell in cells)}</tr>"
