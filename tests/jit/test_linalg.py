import numba
import numpy as np
import pytest

from linbayes.jit import linalg

SIZES = [1, 2, 7, 32, 33, 60]


@numba.njit
def cholesky(matrix):
    return linalg.cholesky(matrix)


@numba.njit
def tridiagonalise(matrix):
    return linalg.tridiagonalise(matrix)


@pytest.mark.parametrize("size", SIZES)
def test_cholesky_reads_one_triangle_and_agrees_with_numpy(size):
    rows = np.random.default_rng(size).normal(size=(2 * size, size))
    gram = rows.T @ rows
    matrix = np.where(np.tri(size, k=-1), np.nan, gram)
    assert cholesky(matrix)
    np.testing.assert_allclose(np.triu(matrix), np.linalg.cholesky(gram).T, atol=1e-12)


@pytest.mark.parametrize("size", SIZES[1:])
@pytest.mark.parametrize("excess", [-0.5, 0, 1e-12])
def test_cholesky_reports_a_pivot_that_is_lost(size, excess):
    matrix = np.eye(size)
    matrix[0, -1], matrix[-1, -1] = 1, 1 + excess
    assert not cholesky(matrix)


@pytest.mark.parametrize("size", [1, 2, 7])
def test_the_tridiagonal_form_keeps_the_spectrum_and_the_first_axis(size):
    rows = np.random.default_rng(size).normal(size=(2 * size, size))
    diagonal, beside = tridiagonalise(rows.T @ rows)
    form = np.diag(diagonal) + np.diag(beside[:-1], 1) + np.diag(beside[:-1], -1)
    for fact in np.linalg.eigvalsh, lambda matrix: np.linalg.inv(matrix)[0, 0]:
        np.testing.assert_allclose(fact(form), fact(rows.T @ rows))
