import numpy as np
import pandas as pd
import pytest

import linbayes as lb
from tests.catalogue import PRIORS, simulate


def test_default_prior_shrinks_only_where_the_data_needs_it():
    assert lb.Regression(*simulate(13, 10)).prior == lb.WeaklyInformative()
    model = lb.Regression(*simulate(12, 10))
    assert model.prior == lb.Ridge()
    assert "Ridge, as 11 coefficients leave fewer than two of the 12 rows" in str(model)


def test_raw_powers_of_a_year_are_not_called_dependent():
    year = np.arange(1990.0, 2021)
    model = lb.Regression(year[:, None] ** [1, 2, 3], np.sin(year))
    assert model.prior == lb.WeaklyInformative()


def test_printed_model_resolves_the_defaults():
    X, y = simulate(40, 2)
    model = lb.Regression(X, y, likelihood=lb.StudentT(), prior=lb.Lasso(), weights=np.full(40, 4))
    text = str(model)
    assert f"sigma ~ HalfStudentT(3, {2 * y.std():.4g})" in text
    assert f"tau ~ HalfStudentT(3, {y.std():.4g})" in text
    assert "nu ~ Gamma(2, 0.1), at least 1" in text
    assert "Lasso(0, tau / sd(column))" in text


def test_notebook_form_escapes_names():
    X, y = simulate(10, 1)
    assert "<b>" not in lb.Regression(pd.DataFrame({"<b>": X[:, 0]}), y)._repr_html_()


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("prior", [*PRIORS, lb.Ridge(scale=[1, 2, 3], mean={"x1": 5})], ids=repr)
def test_working_coordinates_describe_the_same_regression(prior, intercept):
    X, y = simulate(30, 3)
    X, weights = X * [1, 100, 0.01] + 5, np.arange(1.0, 31)
    model = lb.Regression(X, y, prior=prior, intercept=intercept, weights=weights)
    problem = model.problem
    theta = np.random.default_rng(0).standard_normal(problem.size)
    working = problem.working(theta)
    residual = np.sqrt(weights) * (y - working[0] - X @ working[1:])
    rows, target = problem.standardize(model.data.rows.whole(""))
    assert target - rows @ theta == pytest.approx(residual)
    rows, target = problem.reduced
    assert np.linalg.norm(target - rows @ theta) == pytest.approx(np.linalg.norm(residual))
    assert problem.theta(working) == pytest.approx(theta)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"likelihood": lb.Gaussian}, "likelihood must be"),
        ({"prior": lb.Laplace()}, "prior must be"),
        ({"intercept": 1.5}, "intercept must be"),
        ({"standardize": "yes"}, "standardize must be"),
        ({"missing": "fill"}, "missing must be"),
        ({"prior": lb.Ridge(scale=[1.0])}, "1 values for 2 terms"),
        ({"prior": lb.Ridge(scale={"x0": 1})}, r"leaves out \['x1'\]"),
        ({"prior": lb.Ridge(mean={"z": 1})}, r"unknown terms \['z'\]"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lb.Regression(*simulate(10, 2), **arguments)
