"""The mode at given scales, against cvxpy, scikit-learn and published figures."""

import json
import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize
from sklearn import linear_model

import linbayes as lb
from linbayes.inference.modes import find
from linbayes.inference.modes.solvers import interior_point
from linbayes.models.families.base import Likelihood
from linbayes.runtime import compiled
from tests.catalogue import diabetes, simulate, stackloss

CONVEX_NOISE = [lb.Gaussian, lb.Laplace, lb.Huber, lambda **k: lb.Quantile(0.8, **k)]
SHRINKAGE = [
    lb.Ridge,
    lb.Lasso,
    lb.ElasticNet,
    lambda **k: lb.Bridge(1.3, **k),
    lambda **k: lb.Bridge(3, **k),
]


def hard(name):
    rng = np.random.default_rng(1)
    if name == "collinear":
        X, y = simulate(60, 6, nu=3)
        X[:, 1:3] = X[:, :1] + 1e-6 * rng.standard_normal((60, 2))
        return X, y
    if name == "wide":
        return simulate(20, 50, nu=3)
    if name == "tied":
        group = rng.integers(5, size=90)
        return np.eye(5)[group][:, 1:], rng.integers(4, size=90) + 1.0 * (group > 2)
    X, y = (np.array(part)[:120] for part in diabetes())
    return X, y + 1e6 * (np.arange(120) < 3) * (name == "outliers")


@pytest.mark.parametrize("name", ["raw", "collinear", "wide", "tied", "outliers"])
@pytest.mark.parametrize("noise", CONVEX_NOISE, ids=lambda make: repr(make()))
def test_convex_pairs_reach_cvxpys_objective(name, noise):
    X, y = hard(name)
    spread = np.abs(y - np.median(y)).clip(max=100).mean()
    priors = [make(scale=spread / 10) for make in SHRINKAGE]
    for prior in priors + [lb.Flat(), lb.WeaklyInformative()] * (name != "wide"):
        model = lb.Regression(X, y, likelihood=noise(scale=spread / 2), prior=prior)
        estimate = lb.find_map(model)
        report = lb.comparisons.check_map(model, estimate)
        assert report.passed, (prior, report)
        assert estimate.gap <= 1e-10
        assert not estimate.local


@given(
    st.integers(0, 10**6),
    st.sampled_from(CONVEX_NOISE),
    st.sampled_from(SHRINKAGE),
    st.sampled_from([True, False, lb.Normal(3, 0.1)]),
    st.booleans(),
)
def test_objective_is_as_documented_and_no_nearby_point_beats_it(seed, noise, prior, level, wide):
    rng = np.random.default_rng(seed)
    X, y = simulate(25, 40 if wide else 4, seed, nu=3)
    weights = rng.uniform(0.2, 5, 25)
    noise, prior = noise(scale=0.7), prior(scale=0.4)
    model = lb.Regression(X + 2, y, likelihood=noise, prior=prior, intercept=level, weights=weights)
    estimate = lb.find_map(model)

    def objective(b, w):
        held = ((b - 3) / 0.1) ** 2 / 2 if isinstance(level, lb.Normal) else 0
        r = np.sqrt(weights) * (y - b * bool(level) - (X + 2) @ w)
        return noise.loss(r / 0.7).sum() + prior.loss(w / 0.4).sum() + held

    b, w = estimate.intercept, estimate.coef.to_numpy()
    assert objective(b, w) == pytest.approx(estimate.objective, rel=1e-11)
    for step in np.vstack([np.eye(len(w) + 1), -np.eye(len(w) + 1)]) * 1e-4:
        assert objective(b + step[0], w + step[1:]) >= estimate.objective * (1 - 1e-11)


def test_stackloss_least_absolute_deviations():
    estimate = lb.find_map(lb.Regression(*stackloss(), likelihood=lb.Laplace(), prior=lb.Flat()))
    published = [-39.68985507, 0.83188406, 0.57391304, -0.06086957]
    np.testing.assert_allclose([estimate.intercept, *estimate.coef], published, rtol=0, atol=1e-8)


@pytest.mark.reference
def test_stackloss_huber(reference):
    published = json.loads((reference / "published.json").read_text())["stackloss_huber"]
    for scale, tolerance in ((None, 1e-4), (published["scale"], 1e-4)):
        model = lb.Regression(*stackloss(), likelihood=lb.Huber(scale=scale), prior=lb.Flat())
        estimate = lb.find_map(model)
        found = [estimate.intercept, *estimate.coef]
        np.testing.assert_allclose(found, published["coef"], rtol=0, atol=tolerance)
        assert estimate.sigma == pytest.approx(published["scale"], abs=3e-4)


@pytest.mark.parametrize("alpha", [0.1, 3, 30, 300, 1000])
def test_lasso_has_scikit_learns_zeros(alpha):
    X, y = diabetes()
    peer = linear_model.Lasso(alpha, tol=1e-14, max_iter=10**6).fit(X, y)
    model = lb.Regression(X, y, prior=lb.Lasso(), standardize=False)
    estimate = lb.find_map(model, penalty=alpha * len(y))
    assert (estimate.coef == 0).tolist() == (peer.coef_ == 0).tolist()
    np.testing.assert_allclose(estimate.coef, peer.coef_, atol=1e-8)


def test_laplace_noise_has_the_zeros_of_the_simplex_method():
    X, y = diabetes()
    model = lb.Regression(X, y, likelihood=lb.Laplace(), prior=lb.Lasso(), standardize=False)
    peer = linear_model.QuantileRegressor(alpha=0.3, solver="highs-ds").fit(X, y)
    estimate = lb.find_map(model, penalty=0.3 * 2 * len(y))
    assert 0 < (estimate.coef == 0).sum() < 10
    assert (estimate.coef == 0).tolist() == (peer.coef_ == 0).tolist()


@pytest.mark.parametrize("noise", [*CONVEX_NOISE, lb.StudentT], ids=lambda make: repr(make()))
def test_shifting_y_moves_only_the_intercept(noise):
    X, y = stackloss()
    fits = [
        lb.find_map(lb.Regression(X, y + shift, likelihood=noise(), prior=lb.Lasso()), penalty=3)
        for shift in (0, 1000)
    ]
    np.testing.assert_allclose(fits[0].coef, fits[1].coef, atol=1e-7)
    assert fits[1].intercept - fits[0].intercept == pytest.approx(1000, abs=1e-5)


@pytest.mark.parametrize("factor", [1e-6, 1e9])
@pytest.mark.parametrize("noise", [*CONVEX_NOISE, lb.StudentT], ids=lambda make: repr(make()))
def test_units_change_nothing(noise, factor):
    X, y = (np.array(part) for part in diabetes())
    units = np.where(np.arange(10) == 2, 1e6, 1.0)

    def fit(X, y, tau):
        prior = lb.Lasso(scale=tau)
        return lb.find_map(lb.Regression(X, y, likelihood=noise(), prior=prior, standardize=True))

    plain, scaled = fit(X, y, 1.5), fit(X * units, y * factor, 1.5 * factor)
    assert 0 < (plain.coef == 0).sum() < 10
    assert (plain.coef == 0).equals(scaled.coef == 0)
    np.testing.assert_allclose(scaled.coef * units / factor, plain.coef, rtol=1e-6)
    assert scaled.sigma / factor == pytest.approx(plain.sigma, rel=1e-7)


@pytest.mark.parametrize(
    ("noise", "prior"),
    [
        (lb.StudentT(3, scale=1), lb.Flat()),
        (lb.StudentT(3, scale=1), lb.Lasso(scale=0.2)),
        (lb.StudentT(3, scale=1), lb.Bridge(0.5, scale=0.05)),
        (lb.Gaussian(scale=1), lb.Bridge(0.5, scale=0.05)),
        (lb.Laplace(scale=1), lb.Bridge(0.7, scale=0.1)),
    ],
    ids=repr,
)
def test_local_modes_are_fixed_points_and_say_so(noise, prior):
    model = lb.Regression(*simulate(70, 14, nu=3), likelihood=noise, prior=prior)
    estimate = lb.find_map(model)
    assert estimate.local
    assert "not convex" in repr(estimate)
    assert estimate.gap < 1e-10
    assert (estimate.coef == 0).any() == prior.proper
    assert lb.comparisons.check_map(model, estimate).passed


def test_student_t_escapes_outliers_that_capture_the_convex_fits():
    rng = np.random.default_rng(0)
    x = np.append(rng.uniform(0, 4, 40), rng.normal(30, 0.1, 6))
    y = np.append(2 * x[:40], np.zeros(6)) + rng.normal(0, 0.1, 46)
    slopes = [
        lb.find_map(lb.Regression(x, y, likelihood=noise, prior=lb.Flat())).coef.iloc[0]
        for noise in (lb.Laplace(), lb.StudentT(2, scale=0.1))
    ]
    assert slopes[0] < 0.5
    assert slopes[1] == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("noise", [lb.StudentT(4, scale=0.5), lb.Huber(scale=0.5)], ids=repr)
def test_wide_ridge_is_stationary(noise):
    X, y = simulate(15, 200, nu=3)
    estimate = lb.find_map(lb.Regression(X, y, likelihood=noise, prior=lb.Ridge(scale=0.05)))
    pull = noise.slope((y - estimate.predict(X).to_numpy()) / 0.5) / 0.5
    np.testing.assert_allclose(pull @ X, estimate.coef / 0.05**2, atol=1e-5)


def _logistic_energy(values, factor, shape, slope):
    total = 0.0
    for i in range(values.size):
        z = values[i] * factor
        slope[i] = np.tanh(z / 2)
        total += abs(z) + 2 * np.log1p(np.exp(-abs(z))) - 2 * np.log(2)
    return total


@dataclass(frozen=True, repr=False)
class Logistic(Likelihood):
    log_normaliser = np.log(4)
    energy = staticmethod(compiled(_logistic_energy))

    def loss(self, z, xp=np):
        return 2 * xp.logaddexp(z / 2, -z / 2) - 2 * np.log(2)

    def draw(self, rng, size):
        return rng.logistic(size=size)


def test_a_new_likelihood_needs_only_the_abstract_members():
    X, y = simulate(80, 3, nu=3)
    estimate = lb.find_map(lb.Regression(X, y, likelihood=Logistic(), prior=lb.Flat()))

    def negative_log_likelihood(p):
        return Logistic().loss((y - p[0] - X @ p[1:4]) / np.exp(p[4])).sum() + 80 * p[4]

    peer = optimize.minimize(negative_log_likelihood, np.zeros(5)).x
    found = [estimate.intercept, *estimate.coef, np.log(estimate.sigma)]
    np.testing.assert_allclose(found, peer, atol=1e-5)


@pytest.mark.parametrize("columns", [12, 60])
@pytest.mark.parametrize("scale", [1.0, 0.01])
def test_a_new_likelihood_meets_the_lassos_conditions(columns, scale):
    X, y = simulate(30, columns, nu=3)
    prior = lb.Lasso(scale=scale / 4)
    estimate = lb.find_map(lb.Regression(X, y, likelihood=Logistic(scale=scale), prior=prior))
    pull = np.tanh((y - estimate.predict(X).to_numpy()) / scale / 2) @ X / 4
    used = estimate.coef.to_numpy() != 0
    assert 0 < used.sum() < columns
    np.testing.assert_allclose(pull[used], np.sign(estimate.coef[used]), atol=1e-6)
    assert np.abs(pull[~used]).max() <= 1


def test_an_unfinished_solve_warns_and_its_gap_bounds_its_error(monkeypatch):
    model = lb.Regression(*diabetes(), likelihood=lb.Laplace(scale=40), prior=lb.Lasso(scale=1))
    best = lb.find_map(model).objective
    monkeypatch.setattr(interior_point, "_most_steps", lambda count: 4)
    with pytest.warns(lb.ConvergenceWarning, match="relative gap"):
        early = lb.find_map(model)
    assert find.TOLERANCE < 1 - best / early.objective <= early.gap < 1


def test_the_result_predicts_pickles_and_saves(tmp_path):
    X, y = stackloss()
    estimate = lb.find_map(lb.Regression(X, y, likelihood=lb.Huber()))
    new = X.iloc[[7, 3]]
    expected = estimate.intercept + new @ estimate.coef
    estimate.save(tmp_path / "fit.nc")
    for copy in (estimate, pickle.loads(pickle.dumps(estimate)), lb.load(tmp_path / "fit.nc")):
        pd.testing.assert_series_equal(copy.predict(new), expected, check_names=False)
        assert repr(copy) == repr(estimate)


@pytest.mark.parametrize(
    ("prior", "arguments", "message"),
    [
        (lb.Horseshoe(), {}, "has no mode"),
        (lb.Flat(), {"penalty": 1}, "nothing to multiply"),
        (lb.Lasso(), {"penalty": -1}, "penalty must be zero or more"),
        (lb.Lasso(), {"penalty": np.nan}, "penalty must be finite"),
        (lb.Lasso(), {"solver": "gd"}, "smooth"),
        (lb.Ridge(), {"solver": "adam"}, "solver must be one of"),
        (lb.Ridge(), {"learning_rate": 0.1}, "need solver"),
    ],
)
def test_refusals(prior, arguments, message):
    with pytest.raises(ValueError, match=message):
        lb.find_map(lb.Regression(*stackloss(), prior=prior), **arguments)


def test_no_penalty_names_unidentified_columns():
    X, y = stackloss()
    model = lb.Regression(X.assign(twice=2 * X.AIRFLOW), y, prior=lb.Ridge())
    with pytest.raises(ValueError, match="twice"):
        lb.find_map(model, penalty=0)


def test_student_t_mode_is_stationary_on_raw_powers_of_a_year():
    x, y = np.linspace(1990, 2020, 30), simulate(30, 3)[1]
    options = {"likelihood": lb.StudentT(), "prior": lb.Ridge(scale=1)}
    report = lb.comparisons.check_map(lb.Regression(x, y, basis=lb.Polynomial(6), **options))
    assert report.passed, report


@pytest.mark.parametrize("likelihood", [lb.Gaussian(), lb.Laplace(), lb.Logistic()], ids=str)
@pytest.mark.parametrize("mean", [9.0, 30.0, 300.0])
def test_a_prior_in_conflict_gives_the_likelier_of_two_sigmas(likelihood, mean):
    y = 0.01 * np.random.default_rng(0).standard_normal(9)
    options = {"likelihood": likelihood, "intercept": lb.Normal(mean, 1)}
    found = lb.find_map(lb.Regression.from_formula("y ~ 1", {"y": y}, **options))

    def cost(level, sigma):
        fit = likelihood.loss((y - level[..., None]) / sigma[..., None]).sum(axis=-1)
        return fit + len(y) * np.log(sigma) + (level - mean) ** 2 / 2

    levels = np.concatenate([np.linspace(-0.02, 0.02, 200), np.linspace(0, mean, 600)])
    grid = cost(*np.meshgrid(levels, np.geomspace(1e-3, 1e3, 500)))
    assert cost(np.array(found.intercept), np.array(found.sigma)) <= grid.min()
