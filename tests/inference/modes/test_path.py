"""Paths, cross-validation, and the conversions to other libraries' penalties."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model, model_selection, pipeline, preprocessing

import linbayes as lb
from tests.catalogue import diabetes, simulate, stackloss


def test_the_lassos_entry_order_is_efrons():
    path = lb.regularization_path(lb.Regression(*diabetes(), prior=lb.Lasso()))
    assert len(path.penalties) == 100
    assert (path.coefs != 0).sum(axis=1).iloc[[0, -1]].tolist() == [0, 10]
    assert path.best is path.sparsest is path.cv_error is None
    fine = lb.regularization_path(path.model, np.geomspace(*path.penalties[[0, -1]], 2000))
    order = (fine.coefs != 0).idxmax().sort_values(ascending=False).index
    assert list(order) == ["bmi", "s5", "bp", "s3", "sex", "s6", "s1", "s4", "s2", "age"]
    assert np.count_nonzero(np.diff(fine.coefs["s3"] != 0)) == 3  # it leaves, and comes back


@pytest.mark.parametrize("columns", [30, 300])
def test_the_lasso_path_is_that_of_lars(columns):
    X, y = simulate(60, columns)
    alphas, _, coefs = linear_model.lars_path(X - X.mean(axis=0), y - y.mean(), method="lasso")
    model = lb.Regression(X, y, prior=lb.Lasso(), standardize=False)
    path = lb.regularization_path(model, 60 * alphas[:-3])
    np.testing.assert_allclose(path.coefs, coefs.T[:-3], atol=1e-8)


@pytest.mark.parametrize(
    "noise", [lb.Gaussian(), lb.Laplace(), lb.Huber(), lb.StudentT()], ids=repr
)
@pytest.mark.parametrize(
    "prior", [lb.Ridge(), lb.Lasso(), lb.ElasticNet(), lb.Bridge(1.5), lb.Bridge(0.5)], ids=repr
)
def test_each_row_is_find_maps(noise, prior):
    X, y = simulate(50, 4, nu=4)
    model = lb.Regression(X * [1, 10, 100, 0.1] + 3, y, likelihood=noise, prior=prior)
    path = lb.regularization_path(model, [1, 20, 0, 5])
    for penalty, row, intercept in zip(
        [1, 20, 0, 5], path.coefs.values, path.intercepts, strict=True
    ):
        estimate = lb.find_map(model, penalty=penalty)
        np.testing.assert_allclose(
            [intercept, *row], [estimate.intercept, *estimate.coef], atol=1e-5
        )


@pytest.mark.parametrize("noise", [lb.Gaussian(), lb.Quantile(0.3), lb.Huber()], ids=repr)
@pytest.mark.parametrize("intercept", [True, False, lb.Normal(0, 5)], ids=repr)
def test_the_default_penalties_run_from_nothing_to_everything(noise, intercept):
    model = lb.Regression(*stackloss(), likelihood=noise, prior=lb.Lasso(), intercept=intercept)
    coefs = lb.regularization_path(model).coefs
    assert not coefs.iloc[0].any()
    assert coefs.iloc[4].any()
    np.testing.assert_allclose(coefs.iloc[-1], lb.find_map(model, penalty=0).coef, atol=0.05)


def test_folds_refit_the_standardisation():
    X, y = (np.array(part)[:100] for part in diabetes())
    splitter, penalties = model_selection.KFold(5), [1000, 300, 100, 30, 3]
    path = lb.regularization_path(lb.Regression(X, y, prior=lb.Lasso()), penalties, cv=splitter)
    errors = []
    for penalty in penalties:
        lasso = linear_model.Lasso(penalty / 80, tol=1e-12, max_iter=10**5)
        peer = pipeline.make_pipeline(preprocessing.StandardScaler(), lasso)
        scoring = "neg_mean_squared_error"
        errors.append(-model_selection.cross_val_score(peer, X, y, cv=splitter, scoring=scoring))
    mean, error = np.mean(errors, axis=1), np.std(errors, axis=1, ddof=1) / np.sqrt(5)
    np.testing.assert_allclose([path.cv_error, path.cv_se], [mean, error], rtol=1e-7)
    least = np.argmin(mean)
    assert path.best == penalties[least]
    assert path.sparsest == penalties[np.argmax(mean <= mean[least] + error[least])] > path.best


def test_folds_refit_the_basis():
    x = np.linspace(0, 1, 30) ** 2
    y, weights = np.sin(6 * x) + np.cos(np.arange(30)) / 5, 1 + x
    halves = np.arange(15), np.arange(15, 30)

    def model(rows):
        basis = lb.GaussianBasis(4)
        return lb.Regression(x[rows], y[rows], basis=basis, prior=lb.Ridge(), weights=weights[rows])

    path = lb.regularization_path(model(slice(None)), [0.5], cv=[halves, halves[::-1]])
    fits = [lb.find_map(model(train), penalty=0.5) for train in halves[::-1]]
    fitted = np.concatenate([fit.predict(x[test]) for fit, test in zip(fits, halves, strict=True)])
    assert path.cv_error[0] == pytest.approx(np.mean(weights * (y - fitted) ** 2))


@pytest.mark.parametrize("columns", [4, 14, 40])
@pytest.mark.parametrize("intercept", [True, False])
def test_ridges_leave_one_out_equals_refitting(columns, intercept):
    X, y = simulate(15, columns)
    noise, weights, penalties = lb.Gaussian(scale=2), np.linspace(0.5, 2, 15), [10, 0.1, 1e-6]
    arguments = {"standardize": False, "intercept": intercept, "weights": weights}
    model = lb.Regression(X, y, likelihood=noise, prior=lb.Ridge(), **arguments)
    exact, refit = (lb.regularization_path(model, penalties, cv=cv) for cv in ("loo", 15))
    np.testing.assert_allclose(exact.cv_error, refit.cv_error, rtol=1e-7)
    np.testing.assert_allclose(exact.cv_se, refit.cv_se, rtol=1e-7)


def test_folds_cope_with_rare_levels_splines_and_dates(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(size=40), "day": pd.date_range("2020", periods=40)})
    table["g"] = ["rare", *rng.choice(["a", "b"], 39)]
    table["y"] = np.sin(5 * table.x) + rng.normal(0, 0.1, 40)
    model = lb.Regression.from_formula("y ~ Spline(5)(x) + g + day", table, prior=lb.Lasso())
    path, again, other = (lb.regularization_path(model, cv=4, seed=seed) for seed in (1, 1, 2))
    assert path.cv_error.min() < table.y.var() / 10
    assert np.array_equal(path.cv_error, again.cv_error)
    assert not np.array_equal(path.cv_error, other.cv_error)
    path.save(tmp_path / "path.nc")
    assert repr(lb.load(tmp_path / "path.nc")) == repr(path)


@pytest.mark.parametrize("prior", [lb.Lasso(), lb.Ridge()], ids=repr)
def test_a_gaussian_path_reads_no_rows(prior):
    X, y = simulate(200, 5)
    chunks = [(X[:50], y[:50]), (X[50:], y[50:])]
    model = lb.Regression.from_chunks(lambda: iter(chunks), prior=prior)
    chunks.clear()
    expected = lb.regularization_path(lb.Regression(X, y, prior=prior)).coefs
    np.testing.assert_allclose(lb.regularization_path(model).coefs, expected, atol=1e-10)
    with pytest.raises(ValueError, match="Cross-validation"):
        lb.regularization_path(model, cv=5)


@pytest.mark.parametrize(
    ("prior", "arguments", "message"),
    [
        (lb.Flat(), {}, "needs weights to penalise"),
        (lb.Horseshoe(), {}, "has no mode"),
        (lb.Lasso(), {"penalties": []}, "penalties must be a sequence"),
        (lb.Lasso(), {"penalties": [1, -1]}, "penalties must be zero or more"),
        (lb.Lasso(), {"cv": 1}, "cv must be at least 2"),
        (lb.Lasso(), {"cv": 22}, "22 folds of 21 rows"),
        (lb.Lasso(), {"cv": [([0], [99])]}, "row positions"),
    ],
)
def test_refusals(prior, arguments, message):
    with pytest.raises(ValueError, match=message):
        lb.regularization_path(lb.Regression(*stackloss(), prior=prior), **arguments)


SIGMA, TAU = 1.5, 0.2


def mode(X, y, noise, prior, penalty=None):
    model = lb.Regression(X, y, likelihood=noise, prior=prior, standardize=False)
    return lb.find_map(model, penalty=penalty).coef.to_numpy()


@pytest.mark.parametrize("ratio", [0, 0.4, 1])
def test_conversions_under_gaussian_noise(ratio):
    X, y = simulate(60, 8)
    a, c = SIGMA**2 * ratio / TAU, SIGMA**2 * (1 - ratio) / TAU**2
    named = {0: lb.Ridge, 1: lb.Lasso}.get(ratio, lambda **k: lb.ElasticNet(ratio, **k))
    scaled = mode(X, y, lb.Gaussian(scale=SIGMA), named(scale=TAU))
    np.testing.assert_allclose(
        mode(X, y, None, lb.ElasticNet(a / (a + c)), a + c), scaled, atol=1e-10
    )
    net = linear_model.ElasticNet((a + c) / 60, l1_ratio=a / (a + c), tol=1e-13)
    peer = net if ratio else linear_model.Ridge(c)
    np.testing.assert_allclose(peer.fit(X, y).coef_, scaled, atol=1e-8)


@pytest.mark.parametrize(("noise", "q", "factor"), [(lb.Laplace, 0.5, 2), (lb.Quantile, 0.5, 1)])
def test_conversions_under_laplace_and_quantile_noise(noise, q, factor):
    X, y = simulate(61, 8)
    scaled = mode(X, y, noise(scale=SIGMA), lb.Lasso(scale=TAU))
    np.testing.assert_allclose(mode(X, y, noise(), lb.Lasso(), SIGMA / TAU), scaled, atol=1e-9)
    peer = linear_model.QuantileRegressor(quantile=q, alpha=SIGMA / TAU / (factor * 61))
    np.testing.assert_allclose(peer.fit(X, y).coef_, scaled, atol=1e-7)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
@pytest.mark.parametrize(("a", "c"), [(0, 20), (8, 20), (8, 0)])
def test_conversions_to_glmnet(tmp_path, a, c):
    X, y = simulate(60, 8)
    np.savetxt(tmp_path / "rows", np.c_[y, X])
    total = a + y.std() * c
    program = (
        "if (!suppressMessages(require(glmnet))) quit(status = 3);"
        "d <- as.matrix(read.table('rows'));"
        f"fit <- glmnet(d[, -1], d[, 1], alpha = {a / total}, lambda = {total / 60},"
        "standardize = FALSE, thresh = 1e-20); cat(sprintf('%.12f', as.vector(fit$beta)))"
    )
    done = subprocess.run(["Rscript", "-e", program], cwd=tmp_path, capture_output=True, text=True)
    if done.returncode == 3:
        pytest.skip("needs glmnet")
    ours = mode(X, y, None, lb.ElasticNet(a / (a + c)), a + c)
    np.testing.assert_allclose(np.array(done.stdout.split(), float), ours, atol=1e-7)


def test_exact_leave_one_out_keeps_a_column_of_tiny_units():
    X, y = simulate(40, 4)
    model = lb.Regression(X * [1e-6, 1, 1e3, 1e8], y, prior=lb.Ridge(), standardize=False)
    exact, refitted = (lb.regularization_path(model, [1e-9, 1e-12], cv=cv) for cv in ("loo", 40))
    np.testing.assert_allclose(exact.cv_error, refitted.cv_error, rtol=1e-8)
