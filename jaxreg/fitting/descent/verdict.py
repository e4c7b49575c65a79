"""From a finished run to a `Fit`: its status, its derivatives, and what an eager call raises or warns of."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxreg.core.arrays import Array, stop_gradient
from jaxreg.fitting.descent.options import DEFAULT_MAX_ITER
from jaxreg.fitting.descent.start import TrainState, as_iterate, as_params
from jaxreg.fitting.problem import Problem
from jaxreg.losses import SQUARED
from jaxreg.penalties.regulariser import Regulariser
from jaxreg.results import Fit, Params
from jaxreg.solvers import derivatives
from jaxreg.solvers.descent.curvature import Curvature
from jaxreg.solvers.descent.loop import Task
from jaxreg.solvers.descent.runs import Run
from jaxreg.solvers.proximal.verification import is_in_doubt
from jaxreg.solvers.undefined import without_derivative
from jaxreg.status import ConvergenceWarning, DivergenceError, RankWarning, Status, warn


@dataclass(frozen=True)
class Training:
    """One call of `train`, as far as its result needs it."""

    problem: Problem
    task: Task  # with its derivatives
    regulariser: Regulariser
    lam: Array
    curvature: Curvature
    precondition: bool
    epoch: int  # steps in a pass over the rows
    from_loader: bool

    def fit(self, run: Run, inputs: Any) -> Fit:
        """`inputs` holds every tracer that the run depends on."""
        problem, sample, xp = self.problem, self.problem.sample, jnp if self.problem.traced else np
        status, point = self._status(run), run.chosen.point
        if self.curvature.family and run.best_loss is None:  # it would change the predictions on other rows
            z = xp.where(status == Status.RANK_DEFICIENT.value, self.curvature.least_norm(point.coef), point.coef)
            point = point._replace(coef=z.astype(point.coef.dtype))
        if problem.traced:
            if run.best_loss is not None:
                problem.valid = problem.valid & (jnp.isfinite(run.best_loss) | run.diverged)
            run, point = without_derivative(run, inputs), self._with_derivatives(point, status, inputs)
        else:
            point = Params(*map(np.asarray, point))
            self._report(Status(int(status)), run)
        (coef, intercept), bias, history = sample.unscale(point.coef), point.intercept, run.history
        histories = {
            "loss_history": history.objective,
            "validation_history": None if history.validation is None else history.validation[self._checks(run)],
            "coef_history": history.point and as_params(problem, history.point).coef,
        }
        optimality = run.chosen.verdict.optimality
        fit = problem.result((coef, intercept + bias), status, run.n_iter, optimality, bias, **histories)
        anchor = stop_gradient(as_iterate(problem, self.task.objective.preconditioner, fit.params))
        return problem.deliver(replace(fit, state=TrainState(run.chosen.progress, anchor)))

    def _status(self, run: Run) -> Array:
        """Of the point that is returned, whatever ended the run."""
        xp, passed = jnp if self.problem.traced else np, run.chosen.verdict.passed
        if not self.task.objective.is_smooth and self.task.objective.optimum is None:
            z, lams = run.chosen.point.coef[None], xp.asarray(self.lam)[None]
            in_doubt = is_in_doubt(self.problem.sample, self.regulariser, z, lams).any()
            passed = passed & ~((self.lam * self.regulariser.l1 > 0) & in_doubt)
        solved = xp.where(self.curvature.flat, Status.RANK_DEFICIENT.value, Status.CONVERGED.value)
        return xp.where(run.diverged, Status.DIVERGED.value, xp.where(passed, solved, Status.NOT_CONVERGED.value))

    def _checks(self, run: Run) -> Any:
        """Where the history has a validation loss: at the end of each epoch, and at the last step."""
        if self.epoch == 1:
            return slice(None)
        steps, into_epoch = len(run.history.objective), run.earlier_steps % self.epoch
        # Under a transform there must be room for a run that is resumed anywhere in an epoch.
        lead = self.epoch - 1 if self.problem.traced else int(into_epoch)
        count = math.ceil((lead + steps) / self.epoch) if steps else 0
        ends = np.arange(1, count + 1, dtype=np.int32) * self.epoch - into_epoch
        return ends.clip(max=steps) - 1

    def _with_derivatives(self, point: Params, status: Array, inputs: Any) -> Params:
        """The solution's derivatives, where there is one solution and it was reached. All others are NaN."""
        sample, regulariser, objective = self.problem.sample, self.regulariser, self.task.objective
        unique, lams = status == Status.CONVERGED.value, jnp.asarray(self.lam, point.coef.dtype)[None]
        if objective.loss == SQUARED:
            point = point._replace(coef=derivatives.attach(sample, regulariser, point.coef[None], lams, unique)[0])
        elif objective.optimum is not None:
            point = Params(
                *(x + (exact - stop_gradient(exact)) for x, exact in zip(point, objective.optimum.point, strict=True))
            )
        else:
            point = derivatives.at_fixed_point(objective.proximal_step, point, unique)
            point = derivatives.undefined_at_zero_weights(point, sample, regulariser, lams)
        return without_derivative(point, inputs, unless=unique)

    def _report(self, status: Status, run: Run) -> None:
        history, verdict, validated = run.history.objective, run.chosen.verdict, run.best_loss is not None
        unscaled = "" if self.precondition else "scale the columns and y (as precondition=True does), "
        if status == Status.DIVERGED:
            reached = f"the objective reached {history[-1]:.3g}" if run.n_iter else "the objective is not finite"
            raise DivergenceError(
                f"training diverged: {reached} after {run.n_iter} steps. To mend it, {unscaled}lower learning_rate "
                f"(gradient descent is safe here at {self.task.step_sizes.step():.2g}), or leave it out",
                loss_history=history,
            )
        if run.best_loss is not None and not math.isfinite(float(run.best_loss)):
            raise ValueError("validation: the loss on these rows is not finite at any step, so none is the best")
        if status == Status.RANK_DEFICIENT:
            rank = f"rank {self.curvature.rank} of {self.problem.shape[1]}"
            returned = "the best step, which is one of many solutions" if validated else "the solution of least norm"
            returned = returned if self.regulariser.bounds is None else "a solution, of which there may be many"
            warn(f"X is rank-deficient ({rank}): `ols` names the columns. Returning {returned}", RankWarning)
        if status != Status.NOT_CONVERGED:
            return
        if self.task.limits.stops_early and (run.unfinished or verdict.passed):
            advice = f'{unscaled}raise max_iter, decay the learning rate, or try optimizer="lbfgs"'
            if verdict.passed:  # but rounding leaves that in doubt
                advice = "X is too ill-conditioned for descent at so small a penalty, so use `elastic_net`"
            message = f"training did not converge in {run.n_iter} steps (optimality {verdict.optimality:.1e})"
            warn(f"{message}: {advice}", ConvergenceWarning)
        elif self.from_loader and run.n_iter == DEFAULT_MAX_ITER < self.epoch - run.earlier_steps:
            message = f"training took {run.n_iter:,} steps, and so used only that many of {self.epoch:,} batches"
            warn(f"{message}: raise max_iter", ConvergenceWarning)
