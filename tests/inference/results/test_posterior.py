import dataclasses

import arviz as az
import numpy as np
import pandas as pd
import pytest

import linbayes as lb
from tests.catalogue import LIKELIHOODS, simulate
from tests.inference.handmade import around_least_squares, curves

X, Y = simulate(30, 3)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, {"intercept", "w", "sigma"}),
        ({"intercept": False, "likelihood": lb.Gaussian(scale=1)}, {"w"}),
        ({"likelihood": lb.StudentT(4), "prior": lb.Lasso()}, {"intercept", "w", "sigma", "tau"}),
        ({"likelihood": lb.StudentT(scale=1)}, {"intercept", "w", "nu"}),
    ],
)
def test_only_variables_have_draws(options, names):
    post = around_least_squares(lb.Regression(X, Y, **options), draws=10)
    assert set(post.draws) == set(post.to_arviz().posterior.data_vars) == names
    assert len(post.summary()) == len(names) + 2


def test_summary_is_arvizs():
    model = lb.Regression(X, Y, likelihood=lb.StudentT(), prior=lb.Lasso())
    post = around_least_squares(model, draws=301)
    ours = post.summary(prob=0.8)
    theirs = az.summary(post.to_arviz(), ci_prob=0.8, ci_kind="eti", round_to="none")
    assert list(ours.index) == ["intercept", "x0", "x1", "x2", "sigma", "nu", "tau"]
    theirs = theirs.rename(columns={"eti80_lb": "ci_lower", "eti80_ub": "ci_upper"})
    shared = ["mean", "sd", "ci_lower", "ci_upper", "ess_bulk", "r_hat"]
    np.testing.assert_allclose(ours[shared], theirs[shared].astype(float))


def test_terms_named_like_variables_keep_rows_of_their_own():
    table = pd.DataFrame(X, columns=["sigma", "intercept", "w[sigma]"])
    post = around_least_squares(lb.Regression(table, Y), draws=10)
    summary = post.summary()
    assert list(summary.index) == ["intercept", "w[w[sigma]]", "w[intercept]", "w[sigma]", "sigma"]
    assert summary.loc["sigma", "mean"] == pytest.approx(post.draws["sigma"].mean())
    assert post.to_arviz().posterior.term.values.tolist() == list(table)


def test_draws_are_on_the_raw_powers():
    year = 1990 + np.arange(30.0)
    post = around_least_squares(lb.Regression(year, Y, basis=lb.Polynomial(2)), draws=50)
    expected = curves(post, np.column_stack([year, year**2])).mean(axis=1)
    np.testing.assert_allclose(post.predict(year).estimate, expected, atol=1e-7)


def test_a_model_of_the_mean_alone():
    table = pd.DataFrame({"y": Y})
    post = around_least_squares(lb.Regression.from_formula("y ~ 1", table))
    assert list(post.summary().index) == ["intercept", "sigma"]
    np.testing.assert_allclose(post.predict(table[:2]).estimate, post.draws["intercept"].mean())
    assert post.to_arviz(True, True).posterior_predictive.y.shape == (4, 1000, 30)


def test_a_posterior_cannot_be_changed():
    post = around_least_squares(lb.Regression(X, Y), draws=10)
    before = post.summary()
    for values in (*post.draws.values(), post.working, *post.diagnostics):
        with pytest.raises(ValueError, match="read-only"):
            values[0] = 0
    with pytest.raises(dataclasses.FrozenInstanceError):
        post.sampler = "other"
    post.draws.clear()
    post.to_arviz().posterior.w.values[:] = 0
    pd.testing.assert_frame_equal(post.summary(), before)


def test_groups_for_arviz():
    post = around_least_squares(lb.Regression(X, Y), sigma=1e-9, spread=1, draws=20)
    post = dataclasses.replace(post, stats={"diverging": np.zeros((4, 20), bool), "thinning": 2})
    assert set(post.to_arviz().children) == {
        "posterior",
        "sample_stats",
        "observed_data",
        "constant_data",
    }
    tree = post.to_arviz(predictive=True, seed=1)
    np.testing.assert_array_equal(tree.observed_data.y, Y)
    simulated = tree.posterior_predictive.y.values
    np.testing.assert_allclose(simulated.reshape(80, 30).T, curves(post, X), atol=1e-7)


@pytest.mark.parametrize(
    "index",
    [
        pd.MultiIndex.from_product([range(10), list("abc")]),
        pd.date_range("2020", periods=30, tz="Europe/Paris"),
        pd.Index([0] * 30),
        pd.CategoricalIndex(range(30)),
        pd.Index([f"é/{i}" for i in range(30)]),
    ],
)
def test_any_index_can_go_to_netcdf(index, tmp_path):
    post = around_least_squares(lb.Regression(pd.DataFrame(X, index), Y), draws=5)
    post.to_arviz(log_likelihood=True).to_netcdf(tmp_path / "fit.nc")
    assert az.from_netcdf(tmp_path / "fit.nc").log_likelihood.y.shape == (4, 5, 30)


@pytest.mark.parametrize("group", ["log_likelihood", "predictive"])
def test_huge_groups_are_refused(group):
    post = around_least_squares(lb.Regression(*simulate(70_000, 1)))
    with pytest.raises(ValueError, match=r"70,000 rows .* loo\(\)"):
        post.to_arviz(**{group: True})


def test_printing_keeps_names_as_text():
    table = pd.DataFrame(X, columns=["<b>", "a", "b"])
    post = around_least_squares(lb.Regression(table, pd.Series(Y, name="<i>")), draws=20)
    assert all(word in repr(post) for word in ("<b>", "<i>", "r_hat", "hand", "30 rows"))
    assert "<b>" not in post._repr_html_()
    assert "&lt;i&gt;" in post._repr_html_()


@pytest.mark.parametrize("likelihood", LIKELIHOODS, ids=repr)
@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.filterwarnings("ignore::linbayes.exceptions.DataWarning")
def test_everything_follows_the_unit_of_y(likelihood, unit):
    plain, scaled = (
        around_least_squares(lb.Regression(X, Y * k, likelihood=likelihood), sigma=k, draws=100)
        for k in (1, unit)
    )
    np.testing.assert_allclose(scaled.predict() / unit, plain.predict())
    np.testing.assert_allclose(scaled.outlier_scores(), plain.outlier_scores())
    np.testing.assert_allclose(scaled.r2(), plain.r2())
    assert scaled.loo().elpd + 30 * np.log(unit) == pytest.approx(plain.loo().elpd)


def test_a_posterior_on_chunks_does_all_that_needs_no_rows():
    model = lb.Regression.from_chunks(lambda: [(X[:9], Y[:9]), (X[9:], Y[9:])])
    post = around_least_squares(model, draws=100)
    whole = dataclasses.replace(post, model=lb.Regression(X, Y))
    pd.testing.assert_frame_equal(post.predict(X), whole.predict(X))
    np.testing.assert_allclose(post.r2(), whole.r2())
    assert set(post.to_arviz().children) == {"posterior"}
    for call in (post.loo, post.outlier_scores, post.predict):
        with pytest.raises(ValueError, match="memory"):
            call()
