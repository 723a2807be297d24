"""Default penalties and cross-validation on data that is wide, precise or has outliers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import linear_model, model_selection

import linbayes as lb

ROBUST = [lb.Laplace(), lb.Quantile(0.7), lb.Huber(), lb.Logistic(scale=0.6), lb.StudentT()]
PRIORS = [lb.Lasso(), lb.Ridge(), lb.ElasticNet(), lb.Bridge(1.5), lb.Bridge(0.5)]


def normal(columns, rows=40):
    rng = np.random.default_rng(0)
    return rng.standard_normal((rows, columns)), rng.standard_normal(rows)


def line(raised=0.0, slope=3.0):
    X, noise = normal(3)
    y = slope * X[:, 0] + noise
    y[7] += raised
    return X, y


def test_the_grid_goes_on_while_the_error_falls():
    X, noise = normal(50)
    y, folds = 100 * X[:, 0] + X[:, 1] + 0.1 * noise, model_selection.KFold(5)
    model = lb.Regression(X, y, prior=lb.Lasso(), standardize=False)
    path = lb.regularization_path(model, cv=folds)
    assert path.best > path.penalties[-1]
    assert path.coefs.loc[path.best, "x1"] == pytest.approx(1, abs=0.1)
    assert_allclose(np.diff(np.log(path.penalties)), np.log(0.01) / 99)
    alphas = path.penalties[path.penalties >= path.best] / 32
    peer = linear_model.LassoCV(alphas=alphas, cv=folds, tol=1e-12, max_iter=10**5).fit(X, y)
    assert_allclose(path.cv_error[: len(alphas)], peer.mse_path_.mean(axis=1), rtol=1e-4)

    given = lb.regularization_path(model, path.penalties[:100], cv=folds)
    assert given.best == given.penalties[-1] == path.penalties[99]


@pytest.mark.parametrize("prior", PRIORS, ids=repr)
@pytest.mark.slow
def test_every_prior_finds_a_small_weight_beside_a_huge_one(prior):
    X, noise = normal(3)
    model = lb.Regression(X, 1e6 * X[:, 0] + X[:, 1] + 0.1 * noise, prior=prior)
    path = lb.regularization_path(model, cv="loo" if prior == lb.Ridge() else 3)
    assert_allclose(path.coefs.loc[path.best], [1e6, 1, 0], rtol=0, atol=0.1)


@pytest.mark.parametrize("prior", [lb.Lasso(), lb.Ridge()], ids=repr)
def test_the_grid_is_bounded_without_noise_and_stays_short_with_it(prior):
    X, y = line()
    assert len(lb.regularization_path(lb.Regression(X, y, prior=prior), cv=5).penalties) == 100
    penalties = lb.regularization_path(lb.Regression(X, X[:, 0], prior=prior), cv=5).penalties
    assert 1e-8 <= penalties[-1] / penalties[99] < 1e-7


@pytest.mark.parametrize("noise", ROBUST, ids=repr)
@pytest.mark.parametrize("raised", [1e2, -1e12])
def test_an_outlier_does_not_choose_the_penalty(noise, raised):
    model = lb.Regression(*line(raised), likelihood=noise, prior=lb.Lasso())
    path = lb.regularization_path(model, np.geomspace(100, 0.1, 16), cv=5)
    assert_allclose(path.coefs.loc[[path.best, path.sparsest], "x0"], 3, atol=0.6)


@pytest.mark.parametrize("cv", [4, "loo", model_selection.ShuffleSplit(6, random_state=0)], ids=str)
def test_the_size_of_an_outlier_leaves_the_error_as_it_is(cv):
    def path(raised):
        model = lb.Regression(*line(raised), likelihood=lb.Huber(scale=1), prior=lb.Lasso())
        return lb.regularization_path(model, [100, 10, 3, 1], cv=cv)

    small, huge = path(1e2), path(1e12)
    assert_allclose([huge.cv_error, huge.cv_se], [small.cv_error, small.cv_se], atol=1e-3)
    assert huge.cv_error.min() < 1  # half the variance of the noise is 0.5


@pytest.mark.parametrize("raised", [0, 100])
def test_the_error_is_the_mean_loss_less_an_outliers_constant(raised):
    (X, y), folds, penalties = line(raised), model_selection.KFold(5), [30, 10, 3, 1]
    model = lb.Regression(X, y, likelihood=lb.Laplace(), prior=lb.Lasso(), standardize=False)
    path = lb.regularization_path(model, penalties, cv=folds)
    peers = [linear_model.QuantileRegressor(alpha=penalty / 64) for penalty in penalties]
    losses = np.abs([y - model_selection.cross_val_predict(p, X, y, cv=folds) for p in peers])
    # At the largest penalty the intercept, a median of 32 rows, is not unique.
    constant = (losses.mean(axis=1) - path.cv_error)[1:]
    assert_allclose(constant, constant[0], atol=1e-6)
    assert constant[0] == pytest.approx(raised / 40, rel=0.05, abs=1e-6)


def test_gaussian_noise_keeps_an_outliers_error():
    X, y = line(100)
    model = lb.Regression(X, y, prior=lb.Ridge(), standardize=False)
    path = lb.regularization_path(model, [2], cv=40)
    squares = (y - model_selection.cross_val_predict(linear_model.Ridge(2), X, y, cv=40)) ** 2
    assert_allclose([*path.cv_error, *path.cv_se], [squares.mean(), squares.std(ddof=1) / 40**0.5])


def assert_spans(model, slope=3.0):
    """The default path starts at no weights and ends at those of the unpenalised fit."""
    penalties = lb.regularization_path(model).penalties
    first, early, last, free = (
        lb.find_map(model, penalty=penalty).coef for penalty in (*penalties[[0, 35, -1]], 0)
    )
    assert_allclose(first, 0, atol=0.02 * slope)
    assert early.iloc[0] > 0.02 * slope
    assert_allclose(last, free, rtol=0.002, atol=0.05)


@pytest.mark.parametrize("noise", ROBUST, ids=repr)
@pytest.mark.parametrize("prior", PRIORS, ids=repr)
@pytest.mark.slow
@pytest.mark.one_case_in(3)
def test_the_default_path_spans_the_weights_despite_a_wild_y(noise, prior):
    assert_spans(lb.Regression(*line(1e6), likelihood=noise, prior=prior))


@pytest.mark.parametrize("prior", PRIORS[:2], ids=repr)
def test_a_student_path_starts_at_zero_and_misses_no_better_mode(prior):
    X, y = line(slope=30)
    model = lb.Regression(X, y, likelihood=lb.StudentT(), prior=prior)
    path = lb.regularization_path(model)
    assert_allclose(path.coefs.iloc[0], 0, atol=0.3)

    def objective(penalty, intercept, weights):
        loss = -stats.t.logpdf(y - intercept - X @ weights, path.nu, scale=path.sigma).sum()
        return loss + penalty * prior.loss(weights * X.std(axis=0)).sum()

    for penalty, row in zip(path.penalties[:40:3], path.coefficients[:40:3], strict=True):
        mode = lb.find_map(model, penalty=penalty)
        rival = objective(penalty, mode.intercept, mode.coef.to_numpy())
        assert objective(penalty, row[0], row[1:]) <= rival + 1e-6


@pytest.mark.parametrize("prior", PRIORS[:3], ids=repr)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.slow
def test_a_wild_x_has_no_say_under_student_noise(prior, intercept):
    X, y = line()
    options = {"prior": prior, "standardize": False, "intercept": intercept}
    options["likelihood"] = lb.StudentT(4, scale=1)
    clean = lb.regularization_path(lb.Regression(X[1:], y[1:], **options))
    X[0, 0] = 1e5
    wild = lb.regularization_path(lb.Regression(X, y, **options), cv=4)
    assert_allclose(np.log(wild.penalties[:100] / clean.penalties), 0, atol=np.log(1.6))
    assert_allclose(wild.coefs.iloc[0], 0, atol=0.06)
    assert wild.coefs.loc[wild.sparsest, "x0"] == pytest.approx(3, abs=0.6)


@pytest.mark.parametrize("noise", [lb.Gaussian(), lb.Laplace(), lb.Huber(scale=1)], ids=repr)
@pytest.mark.parametrize("prior", PRIORS[:2], ids=repr)
def test_a_row_of_tiny_weight_has_no_say(noise, prior):
    X, y = line()
    options = {"likelihood": noise, "prior": prior, "standardize": False}
    clean = lb.Regression(X[1:], y[1:], **options)
    X[0, 0], y[0] = 999, -999
    faint = lb.Regression(X, y, weights=np.r_[1e-14, np.ones(39)], **options)
    found, expected = (lb.regularization_path(model).penalties for model in (faint, clean))
    assert_allclose(found, expected, rtol=0.05)


@pytest.mark.parametrize("noise", [lb.Huber(scale=1), lb.StudentT(4, scale=1)], ids=repr)
def test_chunks_have_the_grid_of_rows_in_memory(noise):
    X, y = line(1e6)
    options = {"likelihood": noise, "prior": lb.Ridge()}
    chunked = lb.Regression.from_chunks(lambda: [(X[:9], y[:9]), (X[9:], y[9:])], **options)
    expected = lb.regularization_path(lb.Regression(X, y, **options)).penalties
    assert_allclose(lb.regularization_path(chunked).penalties, expected, rtol=1e-6)
