"""`find_map`: check its arguments, set the scales, run a solver and report the mode."""

from typing import Any

import numpy as np
import pandas as pd

from linbayes import arguments
from linbayes.exceptions import ConvergenceWarning, DataWarning, warn
from linbayes.inference.analytic.exact_fits import perfect_fit, repeated_rows
from linbayes.inference.diagnostics.capture import warn_if_captured
from linbayes.inference.diagnostics.smoothness import warn_if_too_stiff
from linbayes.inference.modes.descent import Descent
from linbayes.inference.modes.estimate import Estimate
from linbayes.inference.modes.fitting import Fitting, Scales
from linbayes.inference.modes.precise import refined
from linbayes.inference.modes.scales.rules import choose_scales, penalised_scales
from linbayes.inference.modes.solvers.objective import Solution
from linbayes.inference.results.result import learned_taus, term_index
from linbayes.models.data.tables import listed
from linbayes.models.dependence import dependent_columns
from linbayes.models.regression import Regression, check_model, refuse_groups
from linbayes.progress import shows_progress
from linbayes.runtime import Array, freeze

TOLERANCE = 1e-8
"""The relative gap above which a mode comes with a warning."""


@shows_progress("Finding the mode")
def find_map(
    model: Regression,
    *,
    penalty: float | None = None,
    solver: str = "auto",
    learning_rate: float | None = None,
    max_iter: int | None = None,
    seed: Any = 0,
    progressbar: bool = True,
) -> Estimate:
    """Return the posterior mode of the intercept and the weights, given the scales.

    It minimises Σ loss(rᵢ/σ) + Σ pen(wⱼ/τ), where loss and pen are the negative log densities of
    the likelihood and the prior. Zeros are exact, and `gap` certifies the minimum. A joint mode
    with τ does not exist, so each free scale is set by the first rule that applies:

    1. Huber's σ, where N > 2M: the iterated median|r|/0.6745 of the unpenalised fit.
    2. With no free τ and more rows than coefficients: maximum likelihood, together with the
       weights, the prior on ν and any hyperprior that you gave. A perfect fit has σ = 0.
    3. Gaussian noise with a normal prior: as in `gaussian_posterior`.
    4. Its posterior median, from a short run with a fixed seed.

    With group terms only rules 3 and 4 apply, and the effects are part of the mode.

    Parameters
    ----------
    model : Regression
        With any prior but the horseshoe, which has no mode.
    penalty : float, optional
        λ ≥ 0, to minimise Σ loss(rᵢ/σ) + λ Σ pen(wⱼ) instead. σ is the likelihood's fixed scale, or
        else 1; Huber and Student-t noise estimate it first. With priors by term, λ acts on the
        shrinkage priors, and the other blocks keep the weight that they have without it.
    solver : "auto", "gd" or "sgd"
        The exact solvers; or, for a smooth objective, gradient descent in batches or one row at a
        time, which records `history`.
    learning_rate : float, optional
        The step η of "gd" or "sgd", on standardised columns and the mean loss.
    max_iter : int, optional
        The most steps of "gd" (50,000) or epochs of "sgd" (10⁷/N, from 200 to 20,000).
    seed : int, Generator or None
        Orders the rows for "sgd".
    progressbar : bool
        Whether a call that lasts over two seconds shows a bar.

    Returns
    -------
    Estimate

    Examples
    --------
    >>> import linbayes as lb
    >>> x, y = [1, 2, 3, 4, 5], [2, 4, 6, 8, 90]
    >>> model = lb.Regression(x, y, likelihood=lb.Laplace(), prior=lb.Flat())
    >>> lb.find_map(model).coef.round(9).tolist()
    [2.0]
    """
    check_has_mode(model)
    arguments.choice("solver", solver, "auto", "gd", "sgd")
    if penalty is not None or solver != "auto":
        refuse_groups(model, "A penalty or a descent solver", "Leave out penalty and solver.")
    if penalty is not None:
        penalty = check_penalty(model, "penalty", penalty)
    if learning_rate is not None:
        learning_rate = arguments.positive("learning_rate", learning_rate)
    if max_iter is not None:
        max_iter = arguments.count("max_iter", max_iter)
    if solver == "auto" and (learning_rate or max_iter):
        raise ValueError('learning_rate and max_iter need solver="gd" or solver="sgd".')
    assumed = model.assumptions
    for density in (model.likelihood, *(block.prior for block in assumed.blocks)):
        if solver != "auto" and density.kink != (0, 0):
            raise ValueError(
                f'solver="{solver}" needs a smooth objective, and {density!r} has a kink at zero. '
                "Leave out solver to find the exact mode."
            )

    fitting, history, effects = Fitting(model), None, list[Array]()
    remedy = "Rescale or remove nearly dependent columns, or use a stronger prior."
    set_scales = choose_scales if penalty is None else penalised_scales
    if model.data.design.groupings:
        from linbayes.inference.modes.grouped import grouped_mode

        scales, found, effects = grouped_mode(model)
    elif solver == "auto":
        found = fitting.mode(scales := set_scales(fitting), penalty)
    else:
        scales = set_scales(fitting)
        found, history = _descend(fitting, scales, penalty, solver, learning_rate, max_iter, seed)
        remedy = "Raise max_iter, change learning_rate, or leave out solver for the exact mode."
    if not found.gap <= (TOLERANCE if solver == "auto" else 1e-6):
        warn(
            f"find_map stopped with a relative gap of {found.gap:.1e}, so the estimate may not be "
            f"the mode. {remedy}",
            ConvergenceWarning,
        )

    problem = model.problem
    has_prior = effects or not assumed.flat or (problem.prior_rows and scales.sigma)
    if model.likelihood.quadratic and solver == "auto" and not has_prior:
        working, reported = refined(model, found.theta)
    else:
        working = problem.working(found.theta)
        reported = problem.reported(working)
    outliers = problem.outliers
    clipped = outliers.clipped_loss / scales.sigma if outliers and scales.sigma else 0
    reported = reported + 0.0  # no negative zeros
    freeze(working, reported, history, *effects)
    warn_if_captured(model, working)
    if not scales.sigma and (repeats := repeated_rows(model)):
        warn(f"{perfect_fit(model)}, so sigma is 0. {repeats}", DataWarning)
    tau, others = learned_taus(assumed, scales.taus)
    penalised = {block.name for block in assumed.blocks if block.penalised and penalty is not None}
    estimate = Estimate(
        model,
        coef=pd.Series(reported[1:], term_index(model.terms), name="coef", copy=False),
        intercept=float(reported[0]),
        sigma=float(scales.sigma),
        tau=None if "tau" in penalised else tau,
        nu=scales.nu,
        objective=float(found.value + clipped),
        gap=float(found.gap),
        penalty=penalty,
        local=not (model.likelihood.convex and (assumed.all_priors("convex") or penalty == 0)),
        history=history,
        working=working,
        other_scales=others,
        held_weight=scales.held_weight,
        effects=tuple(effects),
    )
    if penalty is None:
        warn_if_too_stiff(estimate)
    return estimate


def check_has_mode(model: Regression) -> None:
    """Refuse what is not a model with a mode."""
    check_model(model)
    for prior in (block.prior for block in model.assumptions.blocks if not block.prior.has_mode):
        raise ValueError(
            f"{prior!r} has no mode: its density is infinite at zero. Use lb.sample for its "
            "posterior, or lb.Lasso() for a sparse mode."
        )


def check_penalty(model: Regression, name: str, value: object) -> float:
    """Return a penalty that the model can take, as a float."""
    penalty, problem = arguments.finite(name, value), model.problem
    if penalty < 0:
        raise ValueError(f"{name} must be zero or more, got {value}.")
    blocks = model.assumptions.blocks
    if penalty and not any(block.penalised for block in blocks):
        raise ValueError(
            f"{name} has nothing to multiply under {model.assumptions.description}. "
            "Declare the model with a prior such as lb.Ridge() or lb.Lasso()."
        )
    if penalty:
        return penalty
    freed = [b.columns for b in blocks if b.penalised or not b.prior.proper]
    columns = np.setdiff1d(np.concatenate([np.empty(0, int), *freed]), model.assumptions.aliased)
    if (size := len(columns) + problem.first) > problem.count:
        raise ValueError(
            f"A penalty of 0 leaves {size} coefficients for {problem.count} rows, which "
            "do not identify them. Give a positive penalty."
        )
    rows = model.data.rows if model.data.rows.in_memory else None
    dependent = dependent_columns(problem.summary.plain, bool(problem.first), rows, columns)
    if dependent.size:
        raise ValueError(
            f"The columns {listed(model.terms[j] for j in dependent)} are linearly dependent "
            "on earlier ones, so a penalty of 0 does not identify their weights. Remove them, "
            "or give a positive penalty."
        )
    return penalty


def _descend(
    fitting: Fitting,
    scales: Scales,
    penalty: float | None,
    solver: str,
    rate: float | None,
    steps: int | None,
    seed: Any,
) -> tuple[Solution, Array]:
    model = fitting.model
    if scales.sigma:
        objective = fitting.objective(scales, penalty)
    else:  # in the limit the priors count for nothing
        objective = fitting.objective(scales._replace(sigma=1.0)).unpenalised
    descent = Descent(fitting.fewest_rows, objective, model.problem, rate)
    if solver == "gd":
        return descent.batch(steps or 50_000)
    model.data.rows.whole('solver="sgd"')
    epochs = steps or min(20_000, max(200, 10**7 // model.problem.count))
    return descent.stochastic(fitting.rows.loaded, epochs, np.random.default_rng(seed))
