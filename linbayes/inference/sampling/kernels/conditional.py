"""The Gaussian that the sites define for θ, behind a few operations with a tall and a wide form.

With precision Q and mean m, B is a matrix with BBᵀ = Q⁻¹, so θ = m + Bξ for standard normal ξ.
The tall form has B = L⁻ᵀ with LLᵀ = Q. The wide form scales the rows and columns so that
Q = I + AᵀA, factors LLᵀ = I + AAᵀ, and has B = I − AᵀL⁻ᵀ(L + I)⁻¹A (Andrews 1968), which costs N²M.
The mean is never formed: ξ = Bᵀ∇, from the sites' gradient at the current θ, suffers no
cancellation however closely the rows are fitted.
"""

from typing import NamedTuple

import numpy as np

from linbayes.inference.sampling.kernels.state import SIGMA, TAU, State, Target
from linbayes.jit import linalg
from linbayes.runtime import Array, compilable


class CovarianceRoot(NamedTuple):
    """B, stored as L. The wide form also uses L + I and the scales of the rows and columns."""

    wide: bool
    lower: Array
    lower_plus_identity: Array
    row_scale: Array
    column_scale: Array
    half_log_det: float


@compilable
def _scaled(rows: Array, start: int, row_scale: Array, column_scale: Array) -> Array:
    """Return some columns, from `start` on, with their rows and themselves scaled."""
    scaled = np.empty((len(rows), column_scale.size))
    for i in range(len(rows)):
        row = rows[i, start:]
        for j in range(column_scale.size):
            scaled[i, j] = row[j] * row_scale[i] * column_scale[j]
    return scaled


@compilable
def inner_products(target: Target, state: State) -> Array:
    """Return the costly part of the precision, which does not depend on σ or τ.

    The tall form has one matrix, of the columns. The wide form has one of the rows for each block.
    """
    rows = target.site_rows
    count, size = rows.shape
    if target.wide:
        products = np.zeros((len(target.energies), count, count))
        for k in range(len(products)):
            start, spread = target.bounds[k], np.empty(target.bounds[k + 1] - target.bounds[k])
            for j in range(spread.size):
                spread[j] = 1 / np.sqrt(state.prior_precision[start + j])
            if spread.size:
                linalg.add_gram(products[k], _scaled(rows, start, np.ones(count), spread), True)
        return products
    start, stop = target.first_latent, target.first_prior
    if start == stop:
        return target.fixed_gram
    roots = np.empty(stop - start)
    for i in range(start, stop):
        roots[i - start] = np.sqrt(state.row_precision[i])
    products = target.fixed_gram.copy()
    linalg.add_gram(products[0], _scaled(rows[start:stop], 0, roots, np.ones(size)), False)
    return products


@compilable
def rows_precision(target: Target, products: Array, log_sigma: float) -> Array:
    """Return the precision that the site rows give θ, in its upper triangle. Tall form only."""
    rows, precision, inverse = target.site_rows, np.empty(products[0].shape), np.exp(-2 * log_sigma)
    for i in range(len(precision)):
        for j in range(len(precision)):
            precision[i, j] = products[0, i, j] * inverse
        for k in range(target.first_prior, len(rows)):
            for j in range(len(precision)):
                precision[i, j] += rows[k, i] * rows[k, j]
    return precision


@compilable
def _wide_precision(
    target: Target, products: Array, scales: Array, row_scale: Array, column_scale: Array
) -> Array:
    """Return I + AAᵀ."""
    rows, count = target.site_rows, len(target.site_rows)
    matrix, levels = np.empty((count, count)), np.empty((target.first, count))
    for j in range(target.first):
        for i in range(count):
            levels[j, i] = rows[i, j] * column_scale[j]
    variances = np.exp(2 * scales[TAU:])
    for i in range(count):
        row = matrix[i]
        for k in range(count):
            row[k] = variances[0] * products[0, i, k]
        for block in range(1, len(products)):
            for k in range(count):
                row[k] += variances[block] * products[block, i, k]
        for j in range(target.first):
            for k in range(count):
                row[k] += levels[j, i] * levels[j, k]
        for k in range(count):
            row[k] *= row_scale[i] * row_scale[k]
        row[i] += 1
    return matrix


@compilable
def factorise(target: Target, state: State, products: Array, scales: Array) -> CovarianceRoot:
    """Return B at the given log scales; by QR where Cholesky would lose accuracy."""
    rows, wide, sigma = target.site_rows, target.wide, np.exp(scales[SIGMA])
    count, size = rows.shape
    row_scale, column_scale = np.ones(count), np.empty(size)
    for i in range(target.first_prior):
        row_scale[i] = np.sqrt(state.row_precision[i]) / sigma
    for j in range(size):
        column_scale[j] = 1 / np.sqrt(state.prior_precision[j])
    for block in range(len(target.energies)):
        tau = np.exp(scales[TAU + block])
        for j in range(target.bounds[block], target.bounds[block + 1]):
            column_scale[j] *= tau
    if wide:
        lower = _wide_precision(target, products, scales, row_scale, column_scale)
    else:
        lower = rows_precision(target, products, scales[SIGMA])
        for j in range(size):
            lower[j, j] += 1 / column_scale[j] ** 2
    if not linalg.cholesky(lower):
        stack = np.zeros((count + size, size))
        for j in range(size):
            stack[count + j, j] = 1 / column_scale[j]
            for i in range(count):
                stack[i, j] = rows[i, j] * row_scale[i]
        lower, wide = linalg.triangulate(stack), False

    plus_identity, half_log_det = lower.copy() if wide else lower, 0.0
    for i in range(len(lower)):
        half_log_det += np.log(lower[i, i])
        plus_identity[i, i] += wide
    for j in range(size if wide else 0):
        half_log_det -= np.log(column_scale[j])
    return CovarianceRoot(wide, lower, plus_identity, row_scale, column_scale, half_log_det)


@compilable
def whitened_gaps(target: Target, state: State, root: CovarianceRoot, scales: Array) -> Array:
    """Return L⁻¹ times the scaled residuals at the prior's mean, given B in the wide form."""
    rows, sigma = target.site_rows, np.exp(scales[SIGMA])
    gaps = target.site_response.copy()
    for j in range(target.first):
        level = state.prior_shift[j] / state.prior_precision[j]
        for i in range(len(rows)):
            gaps[i] -= level * rows[i, j]
    for i in range(len(rows)):
        center = target.site_shift[i] / state.row_precision[i]
        gaps[i] = (gaps[i] - sigma * center) * root.row_scale[i]
    linalg.solve(root.lower, gaps, False)
    return gaps


@compilable
def least_energy(target: Target, state: State, root: CovarianceRoot, scales: Array) -> float:
    """Return the least energy of the sites over θ, given B in the wide form."""
    gaps, total = whitened_gaps(target, state, root, scales), 0.0
    for j in range(target.first):
        total -= state.prior_shift[j] ** 2 / state.prior_precision[j]
    for i in range(gaps.size):
        total += gaps[i] ** 2 - target.site_shift[i] ** 2 / state.row_precision[i]
    return float(total) / 2


@compilable
def _rescale(vector: Array, scale: Array) -> None:
    for i in range(vector.size):
        vector[i] *= scale[i]


@compilable
def apply(rows: Array, root: CovarianceRoot, vector: Array, transposed: bool) -> None:
    """Overwrite the vector with B·vector, or with Bᵀ·vector."""
    if not root.wide:
        linalg.solve(root.lower, vector, not transposed)
        return
    if transposed:
        _rescale(vector, root.column_scale)
    scaled, image = vector.copy(), np.zeros(len(rows))
    _rescale(scaled, root.column_scale)
    linalg.add_product(image, 1.0, rows, scaled)
    _rescale(image, root.row_scale)
    linalg.solve(root.lower if transposed else root.lower_plus_identity, image, False)
    linalg.solve(root.lower_plus_identity if transposed else root.lower, image, True)
    _rescale(image, root.row_scale)
    back = np.zeros(vector.size)
    linalg.add_transposed(back, 1.0, rows, image)
    for j in range(vector.size):
        vector[j] -= back[j] * root.column_scale[j]
    if not transposed:
        _rescale(vector, root.column_scale)
