"""Least squares against certified and published coefficients."""

import json
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import linbayes as lb
from linbayes.inference.modes import precise
from tests.catalogue import simulate

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{k}" for k in range(1, 6)]


def coefficients(model, **arguments):
    estimate = lb.find_map(model, **arguments)
    return np.array([estimate.intercept, *estimate.coef])


@pytest.mark.reference
@pytest.mark.parametrize("name", NIST)
def test_twelve_digits_on_nist(reference, name):
    certified = json.loads((reference / "nist" / "certified.json").read_text())[name]
    table = pd.read_csv(reference / "nist" / f"{name}.csv", dtype=str).map(float)
    degree, intercept = certified.get("degree") or 1, certified["intercept"]
    basis = lb.Polynomial(degree) if degree > 1 else None
    X, y = table.drop(columns="y"), table.y
    found = coefficients(lb.Regression(X, y, prior=lb.Flat(), basis=basis, intercept=intercept))
    np.testing.assert_allclose(found[1 - intercept :], np.array(certified["coef"], float), 1e-12)


@pytest.mark.parametrize("intercept", [True, False])
def test_weighted_powers_of_a_year_equal_an_exact_solve(intercept):
    rng = np.random.default_rng(0)
    x, y, weights = 1990 + rng.uniform(0, 30, 25), rng.standard_normal(25), rng.uniform(1, 3, 25)
    exact = np.vectorize(Fraction, otypes=[object])
    powers = exact(x)[:, None] ** np.arange(1 - intercept, 5).astype(object)
    system = (powers.T * exact(weights)) @ np.column_stack([powers, exact(y)])
    for i in range(len(system)):
        pivot = system[i] / system[i, i]
        system = system - np.outer(system[:, i], pivot)
        system[i] = pivot
    arguments = {"basis": lb.Polynomial(4), "weights": weights, "intercept": intercept}
    found = coefficients(lb.Regression(x, y, prior=lb.Flat(), **arguments))
    np.testing.assert_allclose(found[1 - intercept :], system[:, -1].astype(float), rtol=1e-12)


def test_well_conditioned_data_is_not_refined(monkeypatch):
    monkeypatch.delattr(precise, "_gradient")
    X, y = simulate(20_000, 20)
    expected = np.linalg.lstsq(np.c_[np.ones(len(y)), X], y)[0]
    found = coefficients(lb.Regression(X, y, prior=lb.Flat()))
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.reference
def test_bishops_table(reference):
    published = json.loads((reference / "published.json").read_text())["bishop_prml"]["table_1_1"]
    y = pd.read_csv(reference / "bishop_curvefitting.csv").iloc[:, 1].to_numpy()
    x = np.arange(10) / 9
    for degree, tolerance in ((0, 0.005), (1, 0.005), (3, 0.005), (9, 0.13)):
        X, basis = (x, lb.Polynomial(degree)) if degree else (np.empty((10, 0)), None)
        found = coefficients(lb.Regression(X, y, prior=lb.Flat(), basis=basis))
        np.testing.assert_allclose(found, published[str(degree)], rtol=0, atol=tolerance)


@pytest.mark.reference
def test_the_prostate_table(reference):
    published = json.loads((reference / "published.json").read_text())["esl_table_3_3"]
    table = pd.read_csv(reference / "prostate.csv")
    X, train = table[published["columns"][1:]], table.train == 1
    X = (X - X.mean()) / X.std()
    model = lb.Regression(X[train], table.lpsa[train], prior=lb.Ridge(), standardize=False)
    for name, penalty, tolerance in (("ls", 0, 0.0005), ("ridge", 23.999, 0.0025)):
        estimate = lb.find_map(model, penalty=penalty)
        np.testing.assert_allclose(estimate.coef, published[name]["coef"][1:], 0, tolerance)
        error = ((estimate.predict(X[~train]) - table.lpsa[~train]) ** 2).mean()
        assert error == pytest.approx(published[name]["test_error"], abs=tolerance)
