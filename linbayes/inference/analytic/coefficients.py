"""The closed form's variances and covariance, mapped from θ back to the data's units."""

import numpy as np

from linbayes.inference.analytic.conditional import Conditional
from linbayes.models.problem import Problem
from linbayes.runtime import Array

_LARGEST_COVARIANCE = 5_000


def _origin(problem: Problem) -> Array:
    """Return the row of Z at which every working column is zero."""
    return problem.features(np.zeros((1, problem.design.width)))[0]


def _jacobian(problem: Problem) -> Array:
    """Return the derivative of each reported coefficient, one to a row, with respect to θ."""
    unscaling = problem.unscaling
    working = np.zeros((1 + problem.design.width, problem.size))
    working[0] = _origin(problem) * problem.first
    weights = working[1:, problem.first :]
    weights[problem.assumptions.kept] = np.diag(unscaling) if unscaling.ndim == 1 else unscaling
    return problem.reported(working.T).T[1 - problem.first :]


def variances(normal: Conditional) -> Array:
    """Return the variance of each reported coefficient."""
    problem, scaling = normal.problem, normal.problem.assumptions.scaling
    if scaling.ndim > 1 or problem.design.expansion is not None:
        return normal.variance(_jacobian(problem))
    weights = np.zeros(problem.design.width)
    weights[problem.assumptions.kept] = normal.own_variances()[problem.first :] / scaling**2
    return np.append(normal.variance(_origin(problem))[: problem.first], weights)


def covariance(normal: Conditional) -> Array:
    """Return the covariance of the reported coefficients."""
    if (size := normal.problem.size) > _LARGEST_COVARIANCE:
        raise ValueError(
            f"cov would be {size:,} × {size:,}, past the limit of {_LARGEST_COVARIANCE:,} "
            "coefficients. Use sd, predict or draw, which do not form it."
        )
    root = normal.root(_jacobian(normal.problem))
    return root @ root.T
