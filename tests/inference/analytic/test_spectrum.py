from fractions import Fraction

import numpy as np
import pytest

import linbayes as lb
from linbayes.inference.analytic.spectrum import decompose
from tests.catalogue import simulate


def rational_inverse(matrix):
    table = np.hstack([matrix, np.eye(len(matrix), dtype=int).astype(object)])
    for j in range(len(table)):
        pivot = table[j] / table[j, j]
        table = table - np.outer(table[:, j], pivot)
        table[j] = pivot
    return table[:, len(table) :]


@pytest.mark.parametrize("shape", [(30, 7), (5, 9)])
def test_raw_columns_of_any_size_keep_their_digits(shape):
    X, y = simulate(*shape)
    X = X * 10.0 ** np.array([0, 9, -8, 4, -3, 7, 0, -6, 2])[: shape[1]]
    options = {"likelihood": lb.Gaussian(scale=1), "prior": lb.Ridge(scale=1)}
    exact = lb.gaussian_posterior(lb.Regression(X, y, **options))
    rational = np.vectorize(Fraction)
    phi = rational(np.column_stack([np.ones(len(y)), X]))
    cov = rational_inverse(phi.T @ phi + np.diag([0] + [1] * shape[1]))
    mean, sd = (cov @ phi.T @ rational(y)).astype(float), cov.diagonal().astype(float) ** 0.5
    assert np.abs((exact.mean - mean) / sd).max() < 1e-10
    assert np.abs(exact.sd / sd - 1).max() < 1e-10
    assert np.abs((exact.cov - cov.astype(float)) / np.outer(sd, sd)).max().max() < 1e-10


@pytest.mark.parametrize("unit", [1, 1e7])
def test_dependent_and_constant_columns_are_unseen(unit):
    X, y = simulate(25, 3)
    X = np.column_stack([X[:, 0], unit * X[:, 1:], unit * X[:, 1:].sum(axis=1), np.full(25, 0.1)])
    spectrum = decompose(lb.Regression(X, y, prior=lb.Ridge(scale=1)).problem)
    rss = np.linalg.lstsq(np.column_stack([np.ones(25), X[:, :3]]), y)[1][0]
    assert (len(spectrum.values), spectrum.spare) == (4, 21)
    assert spectrum.rss == pytest.approx(rss, rel=1e-9)
