"""The mode with group effects: the closed form's mean, or the solvers on the effects' columns."""

from dataclasses import replace

import numpy as np

from linbayes.inference.analytic.groups.marginal import GroupedMarginal
from linbayes.inference.analytic.groups.normal import GroupedNormal
from linbayes.inference.modes.fitting import Fitting, Scales
from linbayes.inference.modes.solvers.objective import ScaledLoss, Solution
from linbayes.inference.modes.solvers.passes import InMemory
from linbayes.inference.modes.solvers.solve import search
from linbayes.inference.sampling.routes import draw_exactly
from linbayes.models.families.gaussian import Ridge
from linbayes.models.groups.covariances import root_at, whitening
from linbayes.models.groups.crossed import split_by_grouping, weighted_indicators
from linbayes.models.regression import Regression
from linbayes.runtime import Array, single_threaded_blas

_MOST_EFFECTS, _MOST_CELLS = 2_000, 50_000_000


def _scales(model: Regression, learned: dict[str, float]) -> Scales:
    every = model.assumptions.scales(learned)
    others = {name: x for name, x in learned.items() if name not in ("sigma", "nu")}
    return Scales(every["sigma"], every.get("nu"), others)


def _normal_mode(marginal: GroupedMarginal, model: Regression) -> tuple[Scales, Solution, Array]:
    with single_threaded_blas():
        learned = marginal.learned(hyperpriors=not model.assumptions.restricted)
        normal = GroupedNormal(marginal, model.assumptions.scales(learned))
        found = Solution(normal.mean, normal.misfit / 2, 0.0)
    return _scales(model, learned), found, np.concatenate(normal.effects, axis=None)


def _solved_mode(model: Regression) -> tuple[Scales, Solution, Array]:
    problem, assumed, design = model.problem, model.assumptions, model.data.design
    batch = model.data.rows.whole("A mode with group effects, under this noise and prior,")
    size = sum(design.effect_counts)
    if size > _MOST_EFFECTS or size * problem.count > _MOST_CELLS:
        raise ValueError(
            f"Except under Gaussian noise and normal priors, a mode takes at most "
            f"{_MOST_EFFECTS:,} group effects and {_MOST_CELLS:,} rows × effects; this has "
            f"{size:,} on {problem.count:,} rows. Use lb.sample."
        )
    draws = draw_exactly(model, 250, 4, 0).scale_draws
    # The medians of correlations need not make a covariance; their means do.
    learned = {name: float(np.median(draws[name])) for name in assumed.free}
    learned |= {name: float(np.mean(draws[name])) for name in assumed.correlations}
    scales, every = _scales(model, learned), assumed.scales(learned)
    root = whitening(design.groupings, [root_at(grouping, every) for grouping in design.groupings])
    rows, target = problem.standardize(batch)
    white = (weighted_indicators(batch, design.shapes) @ root).toarray()
    objective = Fitting(model).objective(scales, more=[(ScaledLoss(Ridge()), size)])
    padded = problem.prior_rows.in_basis(lambda own: np.pad(own, ((0, 0), (0, size))))
    found = search(
        InMemory(np.hstack([rows, white]), target), replace(objective, prior_rows=padded)
    )
    theta, effects = np.split(found.theta, [problem.size])
    return scales, found._replace(theta=theta), root @ effects


def grouped_mode(model: Regression) -> tuple[Scales, Solution, list[Array]]:
    """Return the scales, the mode of θ, and each grouping's effects."""
    assert model.data.crossed is not None
    if model.assumptions.closed_form:
        found = _normal_mode(GroupedMarginal(model.problem, model.data.crossed), model)
    else:
        found = _solved_mode(model)
    return *found[:2], split_by_grouping(found[2], model.data.design.shapes)
