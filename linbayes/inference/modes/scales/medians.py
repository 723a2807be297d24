"""Posterior medians of the scales, for a mode that has no other rule to set them."""

from functools import partial

import numpy as np

from linbayes.inference.results.draws import Draws
from linbayes.inference.sampling.driver import TALL
from linbayes.inference.sampling.routes import sample_fast
from linbayes.inference.tempering import tempered
from linbayes.models.regression import Regression
from linbayes.runtime import Array

_LARGE = 400
# Forty draws then give each median to about 3%.
_PINNED = 0.1


def _rounded(values: Array) -> Array:
    mantissa, exponent = np.frexp(values)
    return np.asarray(np.ldexp(mantissa.astype(np.float32).astype(float), exponent))


def _unitless(model: Regression) -> tuple[Regression, float] | None:
    """Return the model on standardised data rounded to single precision, and the unit of y.

    Chains amplify rounding error, so only the very same numbers give the very same medians. This
    way, a model whose priors all follow the data's units gives them in any units.
    """
    assumed, rows = model.assumptions, model.data.rows
    block, *others = assumed.blocks
    tau = 1 if others or assumed.by_term else getattr(block.prior, "scale", 1)
    stated = assumed.likelihood.scale, tau, model.problem.prior_rows or None
    follows = all(value is None for value in stated) and block.standardized and not block.smooth
    if assumed.likelihood.quadratic or not (follows and rows.in_memory) or assumed.center.any():
        return None
    batch, outliers = rows.whole("Sampling"), model.screening.outliers
    phi, y, weights, _ = batch if outliers is None else outliers.clip(batch)
    y = y - model.problem.first * np.median(y)
    if not (unit := float(np.median(np.abs(y)))):
        return None
    copy = Regression(
        _rounded(model.problem.features(phi)[0][:, model.problem.first :]),
        _rounded(y / unit),
        likelihood=assumed.likelihood,
        prior=block.prior,
        intercept=assumed.intercept,
        standardize=False,
        weights=weights,
    )
    return copy, unit


def _brief(model: Regression) -> Draws | None:
    """Return the end of a large model's burn-in, if its many rows and weights pin the scales."""
    problem = model.problem
    tall = not model.likelihood.quadratic and problem.count > TALL * problem.size
    if min(problem.size, problem.count) < _LARGE or tall or not model.data.rows.in_memory:
        return None
    post = sample_fast(model, 20, 2, 0, None, brief=True)
    logs = [np.log(values) for name, values in post.scale_draws.items() if name != "nu"]
    return post if all(values.std() < _PINNED for values in logs) else None


def _medians(model: Regression) -> dict[str, float]:
    draw = partial(sample_fast, draws=250, chains=4, seed=0, threads=None)
    post = tempered(_brief(model) or draw(model), draw)
    draws = post.scale_draws
    if post.model is not model:
        draws = draws | {"sigma": post.noise()[0]}
    return {name: float(np.median(values)) for name, values in draws.items()}


def median_scales(model: Regression) -> dict[str, float]:
    """Return the posterior median of each free scale, from a short run with a fixed seed."""
    if unitless := _unitless(model):
        (copy, unit), summary = unitless, model.problem.summary
        medians = _medians(copy)
        # Noise this small would have felt the rounding.
        if medians["sigma"] > 1e-4 * np.sqrt(summary.weighted.weight / summary.count):
            return {name: value * (1 if name == "nu" else unit) for name, value in medians.items()}
    return _medians(model)
