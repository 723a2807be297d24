"""Modes and paths under priors by term, against cvxpy and glmnet."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import linbayes as lb
from tests.catalogue import LIKELIHOODS, diabetes, simulate

MIXES = {
    "flat and lasso": {("x0", "x4"): lb.Flat(), ...: lb.Lasso()},
    "weak, normal and ridge": {
        "x1": lb.WeaklyInformative(),
        "x2": lb.Normal(1, 0.1),
        ...: lb.Ridge(),
    },
    "three shrunk": {"x0": lb.Ridge(), ("x1", "x3"): lb.Bridge(1.5), ...: lb.ElasticNet()},
    "concave": {"x0": lb.Flat(), "x2": lb.Ridge(scale=1), ...: lb.Bridge(0.5, scale=0.1)},
}


@pytest.mark.parametrize("shape", [(60, 6), (15, 30)])
@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("noise", LIKELIHOODS, ids=repr)
@pytest.mark.slow
def test_every_mix_passes_the_check_against_cvxpy(noise, mix, shape):
    model = lb.Regression(*simulate(*shape, nu=4), likelihood=noise, prior=MIXES[mix])
    for penalty in None, 2.0:
        assert lb.comparisons.check_map(model, lb.find_map(model, penalty=penalty))


@pytest.mark.parametrize("rows", [12, 50, 20_000])
@pytest.mark.parametrize("penalty", [None, 3.0])
@pytest.mark.parametrize("noise", [lb.Gaussian(scale=2), lb.Laplace(scale=2)], ids=repr)
def test_the_mode_is_that_of_the_objective_written_by_hand(noise, penalty, rows):
    X, y = simulate(rows, 14 if rows < 100 else 6, nu=4)
    prior = {
        "x3": lb.Flat(),
        "x1": lb.Normal(0.5, 0.1),
        "x0": lb.Ridge(scale=0.2),
        ...: lb.Lasso(scale=0.1),
    }
    model = lb.Regression(X, y, likelihood=noise, prior=prior)
    b, w, rest = cp.Variable(), cp.Variable(X.shape[1]), [2, *range(4, X.shape[1])]
    z = (y - b - X @ w) / 2
    cost = (cp.sum_squares(z) / 2 if noise.quadratic else cp.norm1(z)) + (
        (w[1] - 0.5) / 0.1
    ) ** 2 / 2
    cost += (penalty or 25) * w[0] ** 2 / 2 + (penalty or 10) * cp.norm1(w[rest])
    least, found = (
        cp.Problem(cp.Minimize(cost)).solve(cp.CLARABEL),
        lb.find_map(model, penalty=penalty),
    )
    assert found.objective == pytest.approx(least, rel=1e-7)
    assert_allclose(found.coef, w.value, atol=2e-3)


def test_flat_terms_are_glmnet_s_penalty_factor_of_zero():
    """From glmnet(X, y, lambda = 0.8 * 5, penalty.factor = c(0, 0, 1, ...), thresh = 1e-20).

    glmnet rescales the factors to add up to the number of columns, hence the 0.8.
    """
    X, y = diabetes()
    model = lb.Regression(X, y, prior={("age", "sex"): lb.Flat(), ...: lb.Lasso()})
    glmnet = [0.1112392, -17.08491, 5.286851, 0.8302395, 0, 0, -0.7485681, 0, 39.63658, 0]
    assert_allclose(lb.find_map(model, penalty=5 * 442).coef, glmnet, atol=1e-6)
    assert_allclose(lb.regularization_path(model, [9e3, 5 * 442]).coefs.iloc[1], glmnet, atol=1e-6)


@pytest.mark.parametrize("noise", [lb.Gaussian(), lb.Laplace(), lb.StudentT()], ids=repr)
@pytest.mark.parametrize("held", [lb.Flat(), lb.WeaklyInformative(), lb.Normal(0.5, 1)], ids=repr)
@pytest.mark.slow
def test_a_path_starts_from_the_held_terms_alone_and_ends_free(noise, held):
    X, y = simulate(80, 5, seed=2)
    model = lb.Regression(X, y, likelihood=noise, prior={"x2": held, ...: lb.Lasso()})
    path = lb.regularization_path(model, cv=3)
    coefs = path.coefs.to_numpy()
    assert np.flatnonzero(coefs[0]).tolist() == [2] and np.count_nonzero(coefs[8]) > 1
    assert_allclose(coefs[-1], lb.find_map(model, penalty=0).coef, atol=0.03)
    assert_allclose(coefs[30], lb.find_map(model, penalty=path.penalties[30]).coef, atol=1e-6)


def test_held_blocks_keep_their_weight_in_any_unit_of_y():
    X, y = simulate(60, 4)
    table = dict(zip("abcx", X.T, strict=True))
    fits = []
    for unit in 1, 1e4:
        prior = {"a": lb.Normal(0, 0.1 * unit), "b": lb.WeaklyInformative(), ...: lb.Ridge()}
        model = lb.Regression.from_formula(
            "y ~ a + b + c + s(x)", table | {"y": y * unit}, prior=prior
        )
        fits.append(lb.find_map(model, penalty=3).coef / unit)
    assert_allclose(*fits, atol=1e-5)


def test_a_path_of_smooths_has_the_leave_one_out_of_refits():
    X, y = simulate(30, 2)
    model = lb.Regression.from_formula(
        "y ~ a + s(x, k=6)", {"y": y, "a": X[:, 0], "x": X[:, 1]}, prior=lb.Flat()
    )
    A = np.c_[np.ones(30), model.data.design.matrix(model.data.inputs)[0]]
    path = lb.regularization_path(model, [0.01, 5.0])
    for penalty, error in zip(path.penalties, path.cv_error, strict=True):
        ridge = np.diag([0, 0, 0, *[penalty] * 4])
        fits = [
            np.linalg.solve(A.T @ A - np.outer(a, a) + ridge, y @ A - t * a)
            for a, t in zip(A, y, strict=True)
        ]
        assert error == pytest.approx(np.mean((y - np.vecdot(A, fits)) ** 2))


@pytest.mark.parametrize("solver", ["gd", "sgd"])
def test_descent_reaches_the_mode(solver):
    model = lb.Regression(
        *simulate(60, 4), prior=MIXES["weak, normal and ridge"] | {"x0": lb.Flat()}
    )
    assert_allclose(lb.find_map(model, solver=solver).coef, lb.find_map(model).coef, atol=1e-4)


def test_a_penalty_needs_a_block_to_act_on_and_a_mode_needs_no_horseshoe():
    X, y = simulate(30, 3)
    with pytest.raises(ValueError, match="nothing to multiply"):
        lb.find_map(lb.Regression(X, y, prior={"x0": lb.Normal(0, 1)}), penalty=1)
    with pytest.raises(ValueError, match=r"Horseshoe.*no mode"):
        lb.find_map(lb.Regression(X, y, prior={"x0": lb.Horseshoe()}))
