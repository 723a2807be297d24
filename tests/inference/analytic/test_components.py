import json

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import linbayes as lb
from tests.catalogue import diabetes, simulate


@pytest.mark.parametrize("shape", [(40, 6), (8, 30)])
@pytest.mark.parametrize("standardize", [True, False])
def test_it_equals_least_squares_after_pca(shape, standardize):
    X, y = simulate(*shape)
    X, new = X * np.arange(1, shape[1] + 1), simulate(5, shape[1], seed=1)[0]
    result = lb.principal_components(
        lb.Regression(X, y, prior=lb.Ridge(), standardize=standardize), 3
    )
    peer = make_pipeline(StandardScaler(with_std=standardize), PCA(3), LinearRegression()).fit(X, y)
    np.testing.assert_allclose(result.predict(new), peer.predict(new))
    np.testing.assert_allclose(result.intercept + new @ result.coef, peer.predict(new))
    np.testing.assert_allclose(result.explained.iloc[:3], peer[1].explained_variance_ratio_)
    assert result.shrinkage.sum() == 3


def test_the_default_number_minimises_generalised_cross_validation():
    X, y = diabetes()
    model = lb.Regression(X, y)
    fits = [lb.principal_components(model, k).predict() for k in range(11)]
    errors = [np.sum((y - fit) ** 2) / (len(y) - k - 1) ** 2 for k, fit in enumerate(fits)]
    assert lb.principal_components(model).components == np.argmin(errors)
    np.testing.assert_allclose(fits[10], LinearRegression().fit(X, y).predict(X))


@pytest.mark.reference
def test_the_test_error_of_esl_table_3_3(reference):
    published = json.loads((reference / "published.json").read_text())["esl_table_3_3"]
    table = pd.read_csv(reference / "prostate.csv")
    X, y, train = table[published["columns"][1:]], table["lpsa"], table["train"] == 1
    X = (X - X.mean()) / X.std()  # the book standardises all 97 rows before it splits them
    model = lb.Regression(X[train], y[train], prior=lb.Ridge(), standardize=False)
    result = lb.principal_components(model, 7)
    error = np.mean((y[~train] - result.predict(X[~train])) ** 2)
    assert error == pytest.approx(published["pcr"]["test_error"], abs=5e-4)


def test_refusals():
    X, y = simulate(5, 9)
    with pytest.raises(ValueError, match="at most 4"):
        lb.principal_components(lb.Regression(X, y), 5)
    with pytest.raises(ValueError, match="needs Gaussian noise"):
        lb.principal_components(lb.Regression(X, y, likelihood=lb.Laplace()), 2)
