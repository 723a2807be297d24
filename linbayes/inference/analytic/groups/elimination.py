"""The normal posterior of all effects and coefficients given the scales, by block elimination.

The largest grouping's levels do not interact, so each is eliminated by its own small Cholesky
factor (Bates et al. 2015). What is left is one dense system in the *rest*: the other groupings'
whitened effects v, and then θ. The response is carried as a last column.
"""

from typing import Any, NamedTuple

import numpy as np

from linbayes.jit import linalg
from linbayes.jit.borrowing import borrow
from linbayes.models.problem import Problem
from linbayes.runtime import Array, compilable, compiled

LEAST_NOISE = 1e-5
"""A σ below this share of the response's spread is lost in the rounding of the cross-products."""
_FEW_COLUMNS = 6
"""For so few, a call of BLAS costs more than their products do."""


class System(NamedTuple):
    """The cross-products, which do not depend on the scales.

    The largest grouping's terms have the products `own` with each other, and `dense` with θ's
    columns and the response. The level is the last axis of both, so that loops over it vectorise.
    Level l also meets the other groupings' columns `places[starts[l]:starts[l + 1]]`, and `links`
    has its terms' products with each. `gram` is of the rest, and `prior_gram` is what a normal
    intercept adds to the precision of θ and the response. `spans` has the first column, the levels
    and the terms of each other grouping.
    """

    own: Array
    """term × term × level"""
    dense: Array
    """column × term × level"""
    starts: Any
    places: Any
    links: Array
    gram: Array
    prior_gram: Array
    spans: Any


class Factors(NamedTuple):
    """Given the rest r, level l's effects are `levels[..., l]`·(f·(−r, 1) + a standard normal).

    f is made of its whitened `links` and `dense` products. `root` is the rest's upper Cholesky
    factor.
    """

    levels: Array
    dense: Array
    links: Array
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
    return Factors(*map(np.empty_like, (system.own, system.dense, system.links, system.gram)))


@compilable
def _whiten_levels(own: Array, root: Array, noise: float, out: Array) -> float:
    """Write each level's ΛL⁻ᵀ to `out`, where LLᵀ = I + noise·ΛᵀAΛ, and return Σ log |L|."""
    size, levels, total, product = len(own), own.shape[2], 0.0, 1.0
    lower = np.zeros(own.shape)  # L, with the reciprocals of its diagonal
    for i in range(size):
        for j in range(i + 1):
            for a in range(i, size):
                for b in range(j, size):
                    weight = noise * root[a, i] * root[b, j]
                    for n in range(levels):
                        lower[i, j, n] += weight * own[a, b, n]
            for k in range(j):
                for n in range(levels):
                    lower[i, j, n] -= lower[i, k, n] * lower[j, k, n]
            for n in range(levels if j < i else 0):
                lower[i, j, n] *= lower[j, j, n]
        for n in range(levels):
            lower[i, i, n] = 1 / np.sqrt(1 + lower[i, i, n])
        for n in range(levels):
            product *= lower[i, i, n]
            if product < 1e-100:  # one logarithm serves many levels
                total, product = total + np.log(product), 1.0
    for i in range(size):
        for j in range(size):
            for n in range(levels):
                out[i, j, n] = root[i, j]
            for k in range(j):
                for n in range(levels):
                    out[i, j, n] -= out[i, k, n] * lower[j, k, n]
            for n in range(levels):
                out[i, j, n] *= lower[j, j, n]
    return -float(total + np.log(product))


@compilable
def _eliminate_dense(dense: Array, factors: Array, noise: float, out: Array, matrix: Array) -> None:
    """Whiten the dense products, and take their part out of the rest's upper triangle."""
    width, size, levels = dense.shape
    for c in range(width):
        for j in range(size):
            for n in range(levels):
                out[c, j, n] = noise * factors[0, j, n] * dense[c, 0, n]
            for k in range(1, size):
                for n in range(levels):
                    out[c, j, n] += noise * factors[k, j, n] * dense[c, k, n]
    first, rows = len(matrix) - width, out.reshape(width, size * levels)
    if width <= _FEW_COLUMNS:
        for c in range(width):
            linalg.add_product(matrix[first + c, first + c :], -1.0, rows[c:], rows[c])
        return
    taken = np.empty((width, width))
    linalg.multiply(taken, rows, rows, 1.0, 0.0)
    for i in range(width):
        for j in range(i, width):
            matrix[first + i, first + j] -= taken[i, j]


@compilable
def _eliminate_links(system: System, noise: float, out: Factors) -> None:
    """Whiten the links, and take their part out of the rest's upper triangle."""
    starts, places, links = system.starts, system.places, system.links
    factors, dense, whitened, matrix = out.levels, out.dense, out.links, out.root
    width, size, levels = dense.shape
    first = np.uint64(len(matrix) - width)  # unsigned: no test for negative indices
    for j in range(size if places.size else 0):
        for level in range(levels):
            start, stop = np.uint64(starts[level]), np.uint64(starts[level + 1])
            for n in range(start, stop):
                value, place = 0.0, places[n]
                for k in range(size):
                    value += noise * factors[k, j, level] * links[k, n]
                whitened[j, n] = value
                for c in range(np.uint64(width)):
                    matrix[place, first + c] -= value * dense[c, j, level]
                for m in range(start, n + np.uint64(1)):
                    matrix[places[m], place] -= value * whitened[j, m]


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
    half_log_det = _whiten_levels(system.own, roots[0], noise, out.levels)
    _eliminate_dense(system.dense, out.levels, noise, out.dense, matrix)
    _eliminate_links(system, noise, out)
    effects = size - len(system.dense)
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
    system, work, found = borrow(system), borrow(work), np.empty(sigmas.size)
    for i in range(sigmas.size):
        half_log_det, misfit = factorise(system, sigmas[i], precisions[i], roots[i], work)
        found[i] = half_log_det + misfit / 2
    return found


@compiled
def solve(system: System, factors: Factors, roots: Array, rest: Array, effects: Array) -> None:
    """Turn standard normals into a draw, or zeros into the mean: of the rest and the `effects`.

    `rest` has a spare last entry, and gets the other groupings' effects u in the place of v.
    """
    root, last, size = factors.root, rest.size - 1, len(system.own)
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
    width, levels = len(system.dense), len(effects)
    starts, places, links, own = system.starts, system.places, factors.links, factors.levels
    white = np.empty((size, levels))
    for j in range(size):
        for level in range(levels):
            total = effects[level, j]
            for n in range(np.uint64(starts[level]), np.uint64(starts[level + 1])):
                total -= links[j, n] * rest[places[n]]
            white[j, level] = total
    dense = factors.dense.reshape(width, white.size)
    linalg.add_transposed(white.reshape(white.size), -1.0, dense, rest[rest.size - width :])
    effects.fill(0.0)
    for j in range(size):
        for k in range(size):
            for level in range(levels):
                effects[level, j] += own[j, k, level] * white[k, level]


@compilable
def draw_one(
    system: System,
    factors: Factors,
    roots: Array,
    rng: np.random.Generator,
    rest: Array,
    effects: Array,
) -> None:
    """Write a draw, as `solve` lays it out."""
    for normals in (rest, effects.reshape(effects.size)):
        for i in range(normals.size):
            normals[i] = rng.standard_normal()
    solve(system, factors, roots, rest, effects)


@compiled
def draw_each(
    system: System,
    sigmas: Array,
    precisions: Array,
    roots: Array,
    work: Factors,
    rng: np.random.Generator,
    rest: Array,
    effects: Array,
) -> None:
    """Draw the rest and the `effects`, for each of several sets of scales."""
    system, work = borrow(system), borrow(work)
    for i in range(sigmas.size):
        factorise(system, sigmas[i], precisions[i], roots[i], work)
        draw_one(system, work, roots[i], rng, rest[i], effects[i])
