"""Which route each kind of call takes. The other tests check what comes out of them."""

import logging
import re

import jax
import numpy as np
import optax
import pytest
import scipy.sparse
from problems import assert_optimal, gaussian

import jaxreg
from jaxreg.penalties import Group, MultiTask

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.RankWarning")

DATA = {
    "tall": lambda: gaussian(200, 10),
    "three targets": lambda: (gaussian(60, 5)[0], np.random.default_rng(0).normal(size=(60, 3))),
    "a little wide": lambda: gaussian(20, 40),
    "wide": lambda: gaussian(20, 600),
    "large": lambda: gaussian(4000, 300),
    "large sparse": lambda: (
        scipy.sparse.random_array((3100, 3100), density=1e-3, random_state=np.random.default_rng(0)),
        np.arange(3100.0) % 7,
    ),
}


@pytest.fixture
def routes(caplog):
    caplog.set_level(logging.DEBUG, "jaxreg")
    return lambda: [record.message for record in caplog.records if record.name == "jaxreg"]


@pytest.mark.parametrize(
    ("function", "data", "options", "eager", "traced"),
    [
        ("ols", "tall", {}, "cholesky on gram", "cholesky on gram"),
        ("ols", "tall", {"method": "qr"}, "qr on gram", "qr on gram"),
        ("ols", "wide", {"method": "svd"}, "svd on columns", "svd on columns"),
        ("ridge", "wide", {"lam": 0.5}, "cholesky on kernel", "cholesky on kernel"),
        ("ridge", "wide", {"lam": 0.5, "penalty_factor": np.arange(600) > 0}, "svd on columns", "svd on columns"),
        ("ridge", "large sparse", {"lam": 0.5}, "conjugate gradients on columns", None),
        ("elastic_net", "tall", {"lam": 0.5, "l1_ratio": 0}, "cholesky on gram", "cholesky on gram"),
        ("lasso", "tall", {"lam": 0.5}, "cd on gram", "cd or fista on gram"),
        ("lasso", "tall", {"lam": 0.5, "method": "fista"}, "fista on gram", "fista on gram"),
        ("lasso", "three targets", {"lam": 0.5}, "cd on gram by target groups", "cd or fista on gram"),
        ("lasso", "a little wide", {"lam": 0.5}, "cd on gram of columns", "cd or fista on gram of columns"),
        ("lasso", "wide", {"lam": 0.5}, "cd on working set", "cd or fista on fixed working set"),
        ("elastic_net", "wide", {"lam": 0.5}, "cd on working set", "cd or fista on columns"),
        ("lasso", "large", {"lam": 0.5}, "cd on working set", "cd or fista on gram"),
        ("lasso", "large", {"lam": 1e-3}, "cd on gram", None),
        ("ols", "tall", {"bounds": (0, 1)}, "cd on gram", None),
        ("lasso", "three targets", {"lam": 0.5, "penalty": MultiTask()}, "admm on gram", "admm on gram"),
        ("lasso", "wide", {"lam": 0.5, "penalty": Group(range(600))}, "admm on working set", "admm on columns"),
        ("path", "tall", {"l1_ratio": 0}, "spectrum on gram", "spectrum on gram"),
        ("path", "large", {"lams": [0.5]}, "cd on gram", None),
        ("cross_validate", "wide", {"l1_ratio": 0, "folds": "loo"}, "spectrum on kernel", "spectrum on kernel"),
        ("cross_validate", "tall", {"folds": 3}, "cd on gram", "cd or fista on gram"),
        ("train", "tall", {}, "optax on gram", "optax on gram"),
        ("train", "wide", {"lam": 0.5}, "optax on columns", "optax on columns"),
        ("train", "tall", {"loss": optax.huber_loss}, "optax on rows", "optax on rows"),
    ],
)
def test_a_call_chooses_one_route(routes, function, data, options, eager, traced):
    X, y = DATA[data]()
    getattr(jaxreg, function)(X, y, **options)
    if traced:
        jax.eval_shape(lambda X, y: getattr(jaxreg, function)(X, y, **options), X, y)
    assert routes() == ([eager, traced] if traced else [eager])


def test_a_working_set_that_overflows_takes_all_the_columns(routes):
    X, _ = gaussian(4000, 300, rho=0)
    y = X[:, :130] / X[:, :130].std(0) @ np.ones(130)  # fewer than half of the columns, but more than a third
    fit = jaxreg.lasso(X, y, 0.5)
    assert routes() == ["cd on working set"] and np.count_nonzero(fit.coef) > 100
    assert_optimal(X, y, fit, 0.5)


@pytest.mark.parametrize(
    ("shape", "ratio"), [((60, 20), 1), ((20, 600), 1), ((20, 600), 0.5)], ids=["gram", "set", "columns"]
)
def test_coordinate_descent_compiles_to_one_native_function(shape, ratio):
    """Otherwise XLA dispatches each scalar operation by itself, which gives the same answers ten times slower."""
    program = (
        jax.jit(lambda X, y: jaxreg.elastic_net(X, y, 0.1, ratio, method="cd").coef).lower(*gaussian(*shape)).compile()
    )
    computations = dict(re.findall(r"^(?:ENTRY )?%([\w.-]+) .*?\{\n(.*?)^\}", text := program.as_text(), re.S | re.M))
    dispatched, waiting = set(), re.findall(r"^ENTRY %([\w.-]+)", text, re.M)
    while waiting:
        dispatched.add(name := waiting.pop())
        for line in computations[name].splitlines():
            if 'xla_cpu_small_call="true"' not in line:
                waiting += (set(re.findall(r"%([\w.-]+)", line)) & computations.keys()) - dispatched
    loops = {
        name for name, body in computations.items() if re.search(r' while\(.*op_name="[^"]*coordinate_descent', body)
    }
    assert loops and not loops & dispatched
