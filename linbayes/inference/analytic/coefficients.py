"""The closed form's variances and covariance, mapped from θ back to the data's units."""

import numpy as np

from linbayes.inference.analytic.conditional import Conditional
from linbayes.models.problem import Problem
from linbayes.runtime import Array

_LARGEST_COVARIANCE = 5_000


def _origin(problem: Problem) -> Array:
    """Return the row of Z at which every working column is zero."""
    return np.asarray(problem.features(np.zeros((1, problem.design.width)))[0])


def _jacobian(problem: Problem) -> Array:
    """Return the derivative of each reported coefficient, one to a row, with respect to θ."""
    working = np.zeros((1 + problem.design.width, problem.size))
    working[0] = _origin(problem) * problem.first
    working[1:, problem.first :] = problem.scaling.weights(np.eye(problem.width)).T
    return problem.reported(working.T).T[1 - problem.first :]


def variances(normal: Conditional) -> Array:
    """Return the variance of each reported coefficient, with no M × M matrix for wide data."""
    problem, assumed = normal.problem, normal.problem.assumptions
    if problem.size <= problem.count or problem.design.expansion is not None:
        return normal.variance(_jacobian(problem))
    weights, own = np.zeros(problem.design.width), normal.own_variances()[problem.first :]
    mixed = [columns for columns, _ in assumed.rotations]
    for part in problem.scaling.parts:
        if part.scaling.ndim == 1:
            weights[part.columns] = own[part.span] / part.scaling**2
        else:
            mixed.append(np.arange(len(weights))[part.columns])
    for columns in mixed:
        rows = problem.scaling.columns(1.0 * (columns[:, None] == np.arange(len(weights))))
        weights[columns] = normal.variance(np.pad(rows, ((0, 0), (problem.first, 0))))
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
