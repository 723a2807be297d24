"""Rows that a regression fits exactly: perfect fits, repeated rows and tied responses.

Each such row multiplies the likelihood by 1/σ, so enough of them leave σ without a posterior.
"""

import numpy as np
import pandas as pd

from linbayes.exceptions import ImproperPosteriorError
from linbayes.inference.analytic.scales.marginal import Marginal
from linbayes.inference.analytic.spectrum import decompose
from linbayes.inference.diagnostics.capture import name_ties
from linbayes.models.data.tables import listed
from linbayes.models.families.hyperpriors import Hyperprior
from linbayes.models.problem import Problem
from linbayes.models.regression import Regression
from linbayes.triangles import is_triangle, length


def repeated_rows(model: Regression) -> str:
    """Name the repeated rows and the remedy, if they are why the fit has no residual."""
    problem, index = model.problem, model.data.index
    if index is None or not (spare := decompose(problem).spare):
        return ""
    phi, y, *_ = model.data.rows.whole("Finding repeated rows")
    repeats = pd.DataFrame(np.column_stack([phi, y])).duplicated().to_numpy()
    if repeats.sum() < spare or not problem.summary.plain.sd[-1]:
        return ""
    return (
        f"The rows {listed(index[repeats])} repeat earlier ones, and the columns can fit any "
        "response in the rest, so the data show no noise. Drop the repeats, as by "
        "table.drop_duplicates()."
    )


def perfect_fit(model: Regression) -> str:
    """Say in what way the response has no noise."""
    fault = (
        "is fitted exactly by the columns" if model.problem.summary.plain.sd[-1] else "is constant"
    )
    return f"The response {model.data.design.response!r} {fault}"


def fits_exactly(problem: Problem) -> bool:
    """Return whether a free σ goes to 0, as all the rows fit exactly with some to spare."""
    rows, target = problem.reduced
    if length(target[rows.shape[1] :]) > 1e-3 * length(target) and is_triangle(rows):
        return False
    return Marginal.of(problem).collapses


def refuse_perfect_fit(model: Regression) -> None:
    """Refuse a model that fits its rows exactly, under any prior."""
    if fits_exactly(model.problem):
        remedy = repeated_rows(model) or "Use lb.find_map for the exact fit."
        raise ImproperPosteriorError(
            f"{perfect_fit(model)}, so the posterior of sigma is improper: it piles up at 0. "
            f"{remedy} Or fix the noise, as in lb.{type(model.likelihood).__name__}(scale=0.1)."
        )


class TiesError(ImproperPosteriorError):
    """Heavy tails can pass through the tied responses, and take all the others for outliers."""

    @classmethod
    def of(cls, model: Regression) -> TiesError:
        """Name the commonest tie, and the remedies."""
        name = type(model.likelihood).__name__
        return cls(
            f"{name_ties(model, *model.screening.ties[0])}. {name} noise can fit the ties "
            "exactly and take the other rows for outliers, so sigma's posterior is improper. Use "
            f"lb.Gaussian() for the mean, or fix the scale, as in lb.{name}(scale=1)."
        )


def refuse_ties(model: Regression) -> None:
    """Refuse noise with power tails where a flat fit through k tied rows has infinite mass.

    That fit has the likelihood σ^(ν(N − k) − k), and each coefficient that it pins adds a power.
    """
    problem, noise, sigma = model.problem, model.likelihood, model.assumptions.sigma
    if noise.convex or not isinstance(sigma, Hyperprior) or sigma.form[2]:
        return
    nu = 1.0 if noise.nu_prior else float(noise.shape[0])
    pinned = problem.first + sum(1 if b.learned else len(b.scaling) for b, _ in problem.blocks)
    for value, count in model.screening.ties[:1]:
        reachable = (problem.first or not value) and count < problem.count
        if reachable and count - pinned - nu * (problem.count - count) >= sigma.form[0]:
            raise TiesError.of(model)
