from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso

import linbayes as lb
from linbayes.comparisons import check_map, convex
from tests.catalogue import LIKELIHOODS, PAIRS, diabetes, simulate, stackloss

CONVEX = [pair for pair in PAIRS if pair[0].convex and pair[1].convex]


def collinear():
    X, y = simulate(80, 5, seed=1, nu=3)
    X[:, 1:3] = X[:, :1] + 1e-5 * X[:, 1:3]
    return X, y


def tied():
    rng = np.random.default_rng(2)
    X = np.column_stack([np.eye(4)[rng.integers(4, size=60), 1:], rng.integers(2, size=60)])
    return X, rng.integers(4, size=60) + 2 * X[:, 0]


DATA = {"raw": diabetes, "collinear": collinear, "wide": lambda: simulate(20, 45), "tied": tied}
CASES = [
    pytest.param(name, *pair, id=f"{name}-{pair}")
    for name in DATA
    for pair in CONVEX
    if name != "wide" or hasattr(pair[1], "scale")
]


def assert_passes(model, estimate=None):
    report = check_map(model, estimate)
    assert report.passed, report
    return report


def nudged(estimate, share):
    return replace(estimate, coef=estimate.coef * (1 + share))


@pytest.mark.parametrize(("name", "likelihood", "prior"), CASES)
def test_every_convex_mode_is_within_1e_8_of_cvxpy(name, likelihood, prior):
    model = lb.Regression(*DATA[name](), likelihood=likelihood, prior=prior)
    estimate = lb.find_map(model)
    ours, theirs, _ = assert_passes(model, estimate).table.loc["objective"]
    if estimate.sigma:
        assert ours == pytest.approx(theirs, rel=1e-8)
        assert estimate.objective == pytest.approx(theirs, rel=1e-8)


@pytest.mark.parametrize(
    ("likelihood", "prior"), [pair for pair in PAIRS if pair[1].has_mode], ids=repr
)
def test_a_slightly_wrong_mode_fails(likelihood, prior):
    model = lb.Regression(*stackloss(), likelihood=likelihood, prior=prior)
    estimate = lb.find_map(model)
    assert_passes(model, estimate)
    assert check_map(model, nudged(estimate, 1e-4)).status == "failed"
    shifted = replace(estimate, intercept=estimate.intercept + 0.01)
    assert check_map(model, shifted).status == "failed"


@pytest.mark.parametrize("likelihood", LIKELIHOODS, ids=repr)
@pytest.mark.parametrize(("unit", "origin"), [(1e9, 0), (1e-6, 0), (1, 1e9)])
@pytest.mark.parametrize("given_penalty", [False, True])
def test_responses_in_extreme_units(likelihood, unit, origin, given_penalty):
    X, y = simulate(50, 4, nu=3)
    model = lb.Regression(X, y * unit + origin, likelihood=likelihood, prior=lb.Lasso())
    estimate = lb.find_map(model, penalty=3.0 if given_penalty else None)
    assert_passes(model, estimate)
    wrong = replace(estimate, coef=estimate.coef + 0.01 * unit)
    assert check_map(model, wrong).status == "failed"


@pytest.mark.parametrize(
    "options",
    [
        {"prior": lb.Bridge(0.5)},
        {"prior": lb.Bridge(0.5), "likelihood": lb.StudentT(4)},
        {"prior": lb.Bridge(3.3)},
        {"prior": lb.Ridge(scale=[1, 0.1, 3], mean=[0, 1, -1])},
        {"prior": lb.Lasso(scale=0.1), "standardize": True, "intercept": lb.Normal(-3, 0.5)},
        {"prior": lb.Flat(), "likelihood": lb.Laplace(), "intercept": lb.Normal(-3, 0.5)},
        {"prior": lb.ElasticNet(), "intercept": False},
        {"likelihood": lb.Huber(), "weights": np.linspace(0.1, 9, 21)},
        {"prior": lb.Lasso(), "basis": lb.Polynomial(2), "intercept": lb.Normal(0, 50)},
        {"prior": lb.Ridge(mean=0.01), "basis": lb.Polynomial(2)},
        {"prior": lb.Lasso(), "basis": lb.GaussianBasis(3)},
    ],
    ids=lambda options: " ".join(options),
)
def test_every_option_is_restated(options):
    model = lb.Regression(*stackloss(), **options)
    estimate = lb.find_map(model)
    theirs = assert_passes(model, estimate).table.loc["objective", "cvxpy"]
    assert estimate.objective == pytest.approx(theirs, rel=1e-8)
    assert check_map(model, nudged(estimate, 1e-3)).status == "failed"


@pytest.mark.parametrize("likelihood", LIKELIHOODS, ids=repr)
@pytest.mark.parametrize("case", ["perfect", "constant", "most rows exact"])
def test_limiting_fits(likelihood, case):
    X, _ = simulate(30, 2)
    y = np.full(30, 4.0) if case == "constant" else 3 + X @ [2, -1]
    y[:3] += 5 * (case == "most rows exact")
    model = lb.Regression(X, y, likelihood=likelihood)
    estimate = lb.find_map(model)
    assert_passes(model, estimate)
    wrong = replace(estimate, coef=estimate.coef + 1e-2)
    assert check_map(model, wrong).status == "failed"


def test_a_perfect_fit_of_duplicate_columns_must_also_satisfy_the_prior():
    x = np.arange(10.0)
    model = lb.Regression(np.c_[x, x], 1 + 2 * x, prior=lb.Ridge(scale=1))
    estimate = lb.find_map(model)
    assert_passes(model, estimate)
    assert not check_map(model, replace(estimate, coef=estimate.coef + np.array([0.01, -0.01])))


def test_an_objective_of_zero():
    likelihood, prior = lb.Quantile(0.9, scale=1), lb.Bridge(3, scale=1)
    assert_passes(
        lb.Regression(simulate(30, 3)[0], np.zeros(30), likelihood=likelihood, prior=prior)
    )


def test_a_model_that_holds_an_earlier_standardisation():
    X, y = simulate(40, 3)
    for prior in lb.Ridge(), lb.WeaklyInformative():
        exact = lb.gaussian_posterior(lb.Regression(X[:9], y[:9], prior=prior))
        assert_passes(exact.update(3 * X[9:], y[9:]).model)


def test_the_reference_is_scikit_learns_lasso():
    X, y = diabetes()
    model = lb.Regression(X, y, prior=lb.Lasso(), standardize=False)
    theirs = Lasso(alpha=3000 / len(y), tol=1e-14, max_iter=100_000).fit(X, y)
    table = check_map(model, lb.find_map(model, penalty=3000)).table
    assert table["cvxpy"].iloc[2:].to_numpy() == pytest.approx(theirs.coef_, abs=1e-6)


@given(st.integers(0, 999), st.sampled_from(CONVEX), st.floats(-3, 3))
def test_random_penalised_problems(seed, pair, log_penalty):
    X, y = simulate(25, 4, seed, nu=2)
    X *= 10 ** np.random.default_rng(seed).uniform(-3, 3, 4)
    model = lb.Regression(X, y, likelihood=pair[0], prior=pair[1], standardize=False)
    assert_passes(model, lb.find_map(model, penalty=10**log_penalty * pair[1].proper))


def test_a_solver_that_stops_short_is_not_a_mismatch(monkeypatch):
    monkeypatch.setitem(convex._ACCURACY, "max_iter", 0)
    report = check_map(lb.Regression(*stackloss(), likelihood=lb.Laplace()))
    assert (report.status, report.passed) == ("reference failed", False)


def test_refusals():
    X, y = stackloss()
    model = lb.Regression(X, y)
    estimate = lb.find_map(model)
    assert check_map(model, nudged(estimate, np.nan)).status == "failed"
    with pytest.raises(ValueError, match="no mode"):
        check_map(lb.Regression(X, y, prior=lb.Horseshoe()))
    with pytest.raises(ValueError, match="other terms"):
        check_map(lb.Regression(X.iloc[:, :2], y), estimate)
    for fit in lb.gaussian_posterior, lb.principal_components:
        with pytest.raises(TypeError, match="find_map"):
            check_map(model, fit(model))
    with pytest.raises(TypeError, match="Regression"):
        check_map(estimate)


def test_terms_named_like_other_rows_of_the_table_are_told_apart():
    X, y = simulate(20, 2)
    report = check_map(lb.Regression(pd.DataFrame(X, columns=["objective", "intercept"]), y))
    assert list(report.table.index) == ["objective", "intercept", "w[objective]", "w[intercept]"]


def test_reports_show_names_as_text():
    X, y = simulate(20, 1)
    report = check_map(lb.Regression(pd.DataFrame(X, columns=["<b>&x"]), y))
    assert "PASSED" in str(report)
    assert "<b>&x" in str(report)
    assert "&lt;b&gt;&amp;x" in report._repr_html_()
    assert "<b>" not in report._repr_html_()
