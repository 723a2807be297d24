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
def _scaled(rows: Array, row_scale: Array, column_scale: Array) -> Array:
    scaled = np.empty(rows.shape)
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            scaled[i, j] = rows[i, j] * row_scale[i] * column_scale[j]
    return scaled


@compilable
def inner_products(target: Target, state: State) -> Array:
    """Return the costly part of the precision, which does not depend on σ or τ."""
    rows = target.site_rows
    count, size = rows.shape
    if target.wide:
        spread = np.zeros(size)
        for j in range(target.first, size):
            spread[j] = 1 / np.sqrt(state.prior_precision[j])
        products = np.zeros((count, count))
        linalg.add_gram(products, _scaled(rows, np.ones(count), spread), True)
        return products
    start, stop = target.first_latent, target.first_prior
    if start == stop:
        return target.fixed_gram
    roots = np.empty(stop - start)
    for i in range(start, stop):
        roots[i - start] = np.sqrt(state.row_precision[i])
    products = target.fixed_gram.copy()
    linalg.add_gram(products, _scaled(rows[start:stop], roots, np.ones(size)), False)
    return products


@compilable
def factorise(target: Target, state: State, products: Array, scales: Array) -> CovarianceRoot:
    """Return B at the given log scales; by QR where Cholesky would lose accuracy."""
    rows, first = target.site_rows, target.first
    count, size = rows.shape
    sigma, tau = np.exp(scales[SIGMA]), np.exp(scales[TAU])
    row_scale, column_scale = np.ones(count), np.empty(size)
    for i in range(target.first_prior):
        row_scale[i] = np.sqrt(state.row_precision[i]) / sigma
    for j in range(size):
        column_scale[j] = (tau if j >= first else 1.0) / np.sqrt(state.prior_precision[j])

    lower, wide = np.empty(products.shape), target.wide
    if wide:
        level = np.empty(count)
        for i in range(count):
            level[i] = first * rows[i, 0] * column_scale[0]
        for i in range(count):
            for k in range(count):
                product = tau * tau * products[i, k] + level[i] * level[k]
                lower[i, k] = product * row_scale[i] * row_scale[k]
            lower[i, i] += 1
    else:
        precision = 1 / sigma**2
        for i in range(size):
            for j in range(size):
                lower[i, j] = products[i, j] * precision
            for k in range(target.first_prior, count):
                for j in range(size):
                    lower[i, j] += rows[k, i] * rows[k, j]
            lower[i, i] += 1 / column_scale[i] ** 2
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
def least_energy(target: Target, state: State, root: CovarianceRoot, scales: Array) -> float:
    """Return the least energy of the sites over θ, given B in the wide form."""
    rows, sigma, total = target.site_rows, np.exp(scales[SIGMA]), 0.0
    level = state.prior_shift[0] / state.prior_precision[0] if target.first else 0.0
    gaps = np.empty(len(rows))
    for i in range(len(rows)):
        center = target.site_shift[i] / state.row_precision[i]
        total -= center * target.site_shift[i]
        gap = target.site_response[i] - level * rows[i, 0] - sigma * center
        gaps[i] = gap * root.row_scale[i]
    linalg.solve(root.lower, gaps, False)
    for gap in gaps:
        total += gap * gap
    return float(total - level * state.prior_shift[0]) / 2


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
