"""The normal posterior of all effects and coefficients given the scales, by block elimination.

The largest grouping's levels do not interact, so each is eliminated by its own small Cholesky
factor (Bates et al. 2015). What is left is one dense system in the *rest*: the other groupings'
whitened effects v, and then θ. The response is carried as a last column.
"""

from typing import Any, NamedTuple

import numpy as np

from linbayes.jit import linalg
from linbayes.models.problem import Problem
from linbayes.runtime import Array, compilable, compiled

LEAST_NOISE = 1e-5
"""A σ below this share of the response's spread is lost in the rounding of the cross-products."""


class System(NamedTuple):
    """The cross-products, which do not depend on the scales.

    `own` has those of each level of the largest grouping. Level l meets the rest's columns
    `places[starts[l]:starts[l + 1]]`, and `links` has its terms' products with each. `gram` is of
    the rest, and `prior_gram` is what a normal intercept adds to the precision of θ and the
    response. `spans` has the first column, the levels and the terms of each other grouping.
    """

    own: Array
    starts: Any
    places: Any
    links: Array
    gram: Array
    prior_gram: Array
    spans: Any


class Factors(NamedTuple):
    """Given the rest r, level l's effects are `levels[l]`·(f·(−r, 1) + a standard normal).

    f is its part of `whitened`, transposed. `root` is the upper Cholesky factor of the rest.
    """

    levels: Array
    whitened: Array
    root: Array


def spans_of(shapes: list[tuple[int, int]]) -> Any:
    """Return `System.spans`, given the other groupings' numbers of levels and terms."""
    table = np.array(shapes, np.int64).reshape(-1, 2)
    return np.column_stack([np.cumsum(table.prod(axis=1)) - table.prod(axis=1), table])


def prior_gram(problem: Problem) -> Array:
    """Return `System.prior_gram`."""
    prior = problem.prior_rows
    rows = np.column_stack([prior.below(np.empty((0, problem.size))), prior.means])
    return np.asarray(rows.T @ rows)


def empty_factors(system: System) -> Factors:
    """Return arrays for `factorise` to fill."""
    return Factors(
        np.empty_like(system.own), np.empty_like(system.links), np.empty_like(system.gram)
    )


@compilable
def _whiten_level(own: Array, root: Array, noise: float, work: Array, out: Array) -> float:
    """Write ΛL⁻ᵀ to `out`, where LLᵀ = I + noise·ΛᵀAΛ, and return |L|."""
    size, determinant = len(own), 1.0
    for i in range(size):
        for j in range(size):
            total = 0.0
            for k in range(j, size):
                total += own[i, k] * root[k, j]
            out[i, j] = total
    for i in range(size):
        for j in range(i + 1):
            total = 1.0 * (i == j)
            for k in range(i, size):
                total += noise * root[k, i] * out[k, j]
            for k in range(j):
                total -= work[i, k] * work[j, k]
            work[i, j] = np.sqrt(total) if i == j else total / work[j, j]
        determinant *= work[i, i]
    for i in range(size):
        for j in range(size):
            total = root[i, j]
            for k in range(j):
                total -= out[i, k] * work[j, k]
            out[i, j] = total / work[j, j]
    return determinant


@compilable
def _whiten_levels(system: System, root: Array, noise: float, out: Factors) -> float:
    """Fill the factors of the largest grouping's levels and links; return half their log det."""
    size, total, product = system.own.shape[1], 0.0, 1.0
    work, links, whitened = np.empty((size, size)), system.links, out.whitened
    for level in range(len(system.own)):
        product *= _whiten_level(system.own[level], root, noise, work, out.levels[level])
        if product > 1e100:  # one logarithm serves many levels
            total, product = total + np.log(product), 1.0
    whitened.fill(0.0)
    for j in range(size):
        for k in range(size):
            for level in range(len(system.own)):
                weight = noise * out.levels[level, k, j]
                for n in range(
                    np.uint64(system.starts[level]), np.uint64(system.starts[level + 1])
                ):
                    whitened[j, n] += weight * links[k, n]
    return float(total + np.log(product))


@compilable
def _eliminate(system: System, whitened: Array, matrix: Array) -> None:
    """Take the largest grouping out of the rest's upper triangle."""
    width = len(matrix)
    if whitened.shape[1] == len(system.own) * width:  # each level meets every column
        taken = np.zeros((width, width))
        linalg.add_gram(taken, whitened.reshape(whitened.size // width, width), False)
        for i in range(width):
            for j in range(i, width):
                matrix[i, j] -= taken[i, j]
        return
    for links in whitened:
        for level in range(len(system.own)):
            start, stop = system.starts[level], system.starts[level + 1]
            own, met = links[start:stop], system.places[start:stop]
            for n in range(own.size):
                row, value = matrix[met[n]], own[n]
                for m in range(np.uint64(n), np.uint64(own.size)):
                    row[met[m]] -= value * own[m]


@compilable
def _whiten_columns(system: System, roots: Array, matrix: Array) -> None:
    """Multiply the columns of each other grouping's levels by its Λ."""
    for g in range(len(system.spans)):
        first, levels, size = system.spans[g, 0], system.spans[g, 1], system.spans[g, 2]
        for row in matrix:
            for j in range(size):
                for start in range(first, first + levels * size, size):
                    total = 0.0
                    for k in range(j, size):
                        total += row[start + k] * roots[g + 1, k, j]
                    row[start + j] = total


@compiled
def factorise(
    system: System, sigma: float, precisions: Array, roots: Array, out: Factors
) -> tuple[float, float]:
    """Fill `out`. Return half the precision's log determinant, and the penalised misfit; or NaN.

    `precisions` are the priors' of θ, and `roots` has each grouping's Λ, the largest first.
    """
    matrix, noise, size = out.root, 1 / sigma**2, len(out.root)
    for i in range(size):
        for j in range(size):
            matrix[i, j] = noise * system.gram[i, j]
    half_log_det, effects = _whiten_levels(system, roots[0], noise, out), size - 1 - precisions.size
    _eliminate(system, out.whitened, matrix)
    for turn in range(2 if effects else 0):
        for i in range(size):
            for j in range(i):
                matrix[i, j], matrix[j, i] = matrix[j, i], matrix[i, j] if turn else matrix[j, i]
        _whiten_columns(system, roots, matrix)
    for i in range(effects):
        matrix[i, i] += 1
    for i in range(precisions.size + 1):
        matrix[effects + i, effects + i] += precisions[i] if i < precisions.size else 1.0
        for j in range(precisions.size + 1):
            matrix[effects + i, effects + j] += system.prior_gram[i, j]
    if not linalg.cholesky(matrix):
        return np.nan, np.nan
    for i in range(size - 1):
        half_log_det += np.log(matrix[i, i])
    return half_log_det, matrix[-1, -1] ** 2 - 1  # 1 was added, so that a perfect fit has a pivot


@compiled
def energies(
    system: System, sigmas: Array, precisions: Array, roots: Array, work: Factors
) -> Array:
    """Return half the log determinant plus half the misfit, for each of several sets of scales."""
    found = np.empty(sigmas.size)
    for i in range(sigmas.size):
        half_log_det, misfit = factorise(system, sigmas[i], precisions[i], roots[i], work)
        found[i] = half_log_det + misfit / 2
    return found


@compiled
def solve(system: System, factors: Factors, roots: Array, rest: Array, effects: Array) -> None:
    """Turn standard normals into a draw, or zeros into the mean: of the rest and the `effects`.

    `rest` has a spare last entry, and gets the other groupings' effects u in the place of v.
    """
    root, last, size = factors.root, rest.size - 1, system.own.shape[1]
    rest[last] = -1.0
    for i in range(last - 1, -1, -1):
        row, later, total = root[i, i + 1 :], rest[i + 1 :], rest[i]
        for j in range(row.size):
            total -= row[j] * later[j]
        rest[i] = total / root[i, i]
    for g in range(len(system.spans)):
        first, levels, terms = system.spans[g, 0], system.spans[g, 1], system.spans[g, 2]
        for start in range(first, first + levels * terms, terms):
            for j in range(terms - 1, -1, -1):
                total = 0.0
                for k in range(j + 1):
                    total += roots[g + 1, j, k] * rest[start + k]
                rest[start + j] = total
    white = np.empty(size)
    for level in range(len(system.own)):
        for j in range(size):
            total = effects[level, j]
            for n in range(np.uint64(system.starts[level]), np.uint64(system.starts[level + 1])):
                total -= factors.whitened[j, n] * rest[system.places[n]]
            white[j] = total
        for j in range(size):
            total = 0.0
            for k in range(size):
                total += factors.levels[level, j, k] * white[k]
            effects[level, j] = total


@compiled
def draw_each(
    system: System,
    sigmas: Array,
    precisions: Array,
    roots: Array,
    work: Factors,
    rest: Array,
    effects: Array,
) -> None:
    """Turn a row of standard normals into a draw, for each of several sets of scales."""
    for i in range(sigmas.size):
        factorise(system, sigmas[i], precisions[i], roots[i], work)
        solve(system, work, roots[i], rest[i], effects[i])
