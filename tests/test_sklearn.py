import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import linbayes as lb
from linbayes.sklearn import BayesianRegressor, MAPRegressor
from tests.catalogue import diabetes

X, Y = diabetes()


@pytest.mark.parametrize(
    "estimator",
    [
        BayesianRegressor(),
        MAPRegressor(),
        MAPRegressor(lb.Laplace(), lb.Lasso(), penalty=0.1),
        pytest.param(BayesianRegressor(lb.StudentT(), lb.Lasso()), marks=pytest.mark.slow),
        pytest.param(MAPRegressor(lb.Huber(), lb.ElasticNet()), marks=pytest.mark.slow),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore")
def test_check_estimator(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    if isinstance(estimator.likelihood, lb.StudentT):
        # Seven of this check's ten responses are tied, so there is no posterior.
        assert isinstance(failed.pop("check_fit2d_1feature").__cause__, lb.ImproperPosteriorError)
    assert not failed


@pytest.mark.parametrize(
    ("estimator", "name", "values"),
    [
        (BayesianRegressor(random_state=0), "prior", [lb.Ridge(scale=1e-3), lb.Ridge()]),
        (MAPRegressor(prior=lb.Lasso()), "penalty", [1e7, 10.0]),
    ],
)
def test_grid_search_over_a_pipeline_finds_the_better_setting(estimator, name, values):
    pipeline = make_pipeline(StandardScaler(), estimator)
    key = f"{pipeline.steps[-1][0]}__{name}"
    search = GridSearchCV(pipeline, {key: values}, cv=3, error_score="raise").fit(X, Y)
    assert search.best_params_ == {key: values[1]}
    assert search.best_score_ > 0.45


def test_the_lasso_is_scikit_learns():
    ours = MAPRegressor(prior=lb.Lasso(), penalty=20.0 * len(Y), standardize=False).fit(X, Y)
    theirs = Lasso(alpha=20, tol=1e-13, max_iter=100_000).fit(X, Y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-4)
    assert list(ours.estimate_.coef.index) == list(X)


def test_std_is_that_of_a_new_observation():
    """With σ fixed and a flat prior it is σ√(1 + leverage); 4,000 draws give about 1% of that."""
    options = {"likelihood": lb.Gaussian(scale=50), "prior": lb.Flat(), "random_state": 0}
    fitted = BayesianRegressor(**options).fit(X[:14], Y[:14])
    rows = np.column_stack([np.ones(len(X)), X])
    inverse = np.linalg.pinv(rows[:14])
    mean, sd = fitted.predict(X, return_std=True)
    np.testing.assert_allclose(sd, 50 * np.hypot(1, np.linalg.norm(rows @ inverse, axis=1)), 0.04)
    np.testing.assert_allclose(mean, fitted.intercept_ + X @ fitted.coef_)
    np.testing.assert_allclose(mean, fitted.predict(X))


def test_data_without_noise_gives_the_limiting_fit_and_a_warning():
    with pytest.warns(lb.DataWarning, match="fitted exactly"):
        fitted = BayesianRegressor(random_state=0).fit(X, 2 * X.bmi + 1)
    mean, sd = fitted.predict(X, return_std=True)
    np.testing.assert_allclose(mean, 2 * X.bmi + 1, rtol=1e-6)
    assert (sd < 1e-4).all()


@pytest.mark.parametrize("estimator", [BayesianRegressor(random_state=0), MAPRegressor()], ids=str)
def test_dates_count_days_and_text_is_refused_by_name(estimator):
    days, y = np.arange(30.0), np.arange(30.0) + np.cos(np.arange(30))
    dates = pd.DataFrame({"day": pd.to_datetime(days, unit="D")})
    expected = estimator.fit(days[:, None], y).predict(days[:, None])
    np.testing.assert_allclose(estimator.fit(dates, y).predict(dates), expected)
    with pytest.raises(ValueError, match=r"'group' holds text.*OneHotEncoder"):
        estimator.fit(pd.DataFrame({"day": days, "group": list("abc") * 10}), y)
