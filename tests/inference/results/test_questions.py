"""Contrasts, slopes, back-transforms and offsets, against algebra on draws and least squares."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

import linbayes as lb
from linbayes.inference.results.questions.back_transform import find_back_transform

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": RNG.uniform(1, 5, 150),
        "z": RNG.normal(size=150),
        "f": RNG.choice(list("abc"), 150),
        "flag": RNG.random(150) < 0.4,
        "g": np.arange(150) % 10,
        "w": RNG.uniform(0.5, 2, 150),
        "day": pd.date_range("2020", periods=150),
        "unused": RNG.choice(["p", "q"], 150),
    }
)
TABLE["y"] = np.exp(0.3 * TABLE.x + 0.2 * (TABLE.f == "b") * TABLE.x + RNG.normal(0, 0.3, 150))
FORMULAS = [
    "y ~ x * f + z",
    "y ~ I(x**2):z + np.log(x) * C(f, Sum) + flag",
    "y ~ bs(x, df=5) * f + offset(x * z)",
    "y ~ s(x, by=f, k=6) + day",
    "y ~ x + f + (x|g) + (1|f:g)",
]


def declare(formula, table=TABLE, **options):
    return lb.Regression.from_formula(formula, table, **options)


def curves(post, rows):
    return post.predictive_draws(rows, noise=False).to_numpy()


def summarised(draws):
    return [
        draws.mean(),
        draws.std(ddof=1),
        *np.quantile(draws, [0.025, 0.975]),
        np.mean(draws > 0),
    ]


@pytest.mark.filterwarnings("ignore:bs.* extrapolates")
@pytest.mark.parametrize("back", [False, True])
@pytest.mark.parametrize("formula", FORMULAS)
def test_answers_are_algebra_on_the_draws(formula, back):
    model = declare("np.log(y)" + formula[1:], weights="w")
    post, undo = lb.sample(model, 500, seed=0), np.exp if back else np.asarray

    def change(rows, name, first, second):
        values = [undo(curves(post, rows.assign(**{name: x}))) for x in (first, second)]
        return (values[1] - values[0]).mean(axis=0)

    found = post.contrast("f", by="unused", at={"x": 2.5}, back_transform=back)
    assert found.index.tolist() == [(u, f"{f} - a") for u in "pq" for f in "bc"]
    rows = TABLE[TABLE.unused == "q"].assign(x=2.5)
    assert_allclose(found.iloc[3], summarised(change(rows, "f", "a", "c")), atol=1e-10)
    found = post.contrast("x", (2, 3), over=TABLE.head(7), back_transform=back)
    assert_allclose(found.loc["3 - 2"], summarised(change(TABLE.head(7), "x", 2, 3)), atol=1e-10)
    rows = TABLE[TABLE.f == "b"]
    slopes = change(rows, "x", rows.x - 1e-6, rows.x + 1e-6) / 2e-6
    assert_allclose(post.slope("x", by="f", back_transform=back).loc["b"], summarised(slopes), 1e-6)


@pytest.mark.parametrize("terms", ["x * f + I(x**2)", "bs(x, df=5) * f", "np.log(x):f + z"])
def test_under_a_flat_prior_they_are_least_squares(terms):
    exact = lb.gaussian_posterior(declare(f"y ~ {terms}", prior=lb.Flat(), weights="w"))
    theirs = smf.wls(f"y ~ {terms}", TABLE, weights=TABLE.w).fit()
    inside = TABLE[TABLE.x.between(1.2, 4.8)]

    def mean_row(**values):
        return np.mean(theirs._transform_predict_exog(inside.assign(**values))[0], axis=0)

    slope = (mean_row(x=inside.x + 1e-5) - mean_row(x=inside.x - 1e-5)) / 2e-5
    pairs = (
        (exact.contrast("f", over=inside).iloc[0], mean_row(f="b") - mean_row(f="a")),
        (exact.slope("x", over=inside).iloc[0], slope),
    )
    for ours, row in pairs:
        test = theirs.t_test(row)
        positive = stats.t.cdf(test.tvalue.item(), theirs.df_resid)
        assert_allclose(ours, [*test.effect, test.sd.item(), *test.conf_int()[0], positive], 1e-6)


@pytest.mark.parametrize("back", [False, True])
def test_the_closed_form_agrees_with_draws_on_known_and_new_levels(back):
    options = {"likelihood": lb.Gaussian(scale=0.3), "prior": {"x||g": lb.Ridge(scale=0.1)}}
    model = declare("np.log(y) ~ x + (x||g)", **options)
    over, post = TABLE.head(4).assign(g=[1, 2, 77, 77]), lb.sample(model, seed=0)
    fits = lb.gaussian_posterior(model), post
    one, other = (fit.slope("x", by="g", over=over, back_transform=back) for fit in fits)
    assert (abs(one.estimate - other.estimate) < 4 * one.sd * np.sqrt(2 / 4000)).all()
    assert_allclose(one.sd, other.sd, rtol=0.08)
    assert one.sd[77] > 1.5 * one.sd[2]
    assert_allclose(post.slope("x", groups=False).iloc[0], summarised(post.to_frame().x))


def test_arrays_booleans_dates_and_grids():
    mode = lb.find_map(declare("y ~ flag + day + I(x**2)"))
    assert mode.contrast("flag").estimate.to_dict() == pytest.approx(
        {"True - False": mode.coef["flag"]}
    )
    week = mode.contrast("day", ("2020-01-01", "2020-01-08")).estimate.item()
    assert week == pytest.approx(7 * mode.coef["day"]) == 7 * mode.slope("day").estimate.item()
    grid = mode.slope("x", at={"x": [1, 2]}, by="flag").estimate
    assert grid[2, True] == pytest.approx(4 * mode.coef["I(x ** 2)"])
    X = np.column_stack([TABLE.z, TABLE.flag])
    plain = lb.find_map(lb.Regression(X, TABLE.y))
    assert plain.contrast("x1", over=X[:3]).estimate["1 - 0"] == pytest.approx(plain.coef["x1"])
    cubic = lb.find_map(lb.Regression(TABLE.x, TABLE.y, basis=lb.Polynomial(3)))
    assert cubic.slope("x", at={"x": 2}).estimate.item() == pytest.approx(cubic.coef @ [1, 4, 12])


def test_a_loaded_fit_answers_and_asks_for_rows_only_if_it_needs_them(tmp_path):
    post = lb.sample(declare("y ~ x * f + z + offset(w)"), seed=0)
    post.save(tmp_path / "whole.nc"), post.save(tmp_path / "bare.nc", rows=False)
    whole, bare = lb.load(tmp_path / "whole.nc"), lb.load(tmp_path / "bare.nc")
    assert_allclose(whole.contrast("f"), post.contrast("f"))
    assert_allclose(bare.slope("z"), post.slope("z"))
    assert_allclose(bare.contrast("f", over=TABLE), post.contrast("f"))
    assert_allclose(bare.predict(TABLE), post.predict())
    with pytest.raises(ValueError, match=r"depends on 'x'.*over="):
        bare.contrast("f")


def test_a_contrast_holds_no_rows_by_draws():
    post, over = lb.sample(declare("y ~ x * f"), seed=0), TABLE.sample(10**5, replace=True)
    tracemalloc.start()
    post.contrast("f", over=over), post.slope("x", over=over)
    assert tracemalloc.get_traced_memory()[1] < 50e6
    tracemalloc.stop()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.contrast("x"), r"contrast\('x', \(30, 40\)\)"),
        (lambda fit: fit.contrast("f[T.b]"), "no input"),
        (lambda fit: fit.contrast("f", ("a", "k")), "'k'"),
        (lambda fit: fit.contrast("f", "a"), "at least two"),
        (lambda fit: fit.contrast("f", at={"f": "a"}), "which the contrast sets"),
        (lambda fit: fit.contrast("f", by="nope"), "'nope'"),
        (lambda fit: fit.slope("f"), "Use contrast"),
        (lambda fit: fit.slope("g"), "jumps"),
        (lambda fit: fit.slope("x", at={"x": 0}), "no slope"),
        (lambda fit: fit.slope("x", back_transform=True), "np.log"),
        (lambda fit: declare("y ~ offset(x):z"), "term of its own"),
        (lambda fit: declare("y ~ x + offset(f)"), "one numeric column"),
        (lambda fit: declare("y ~ factor(g)"), r"write C\(x\)"),
        (lambda fit: declare("y ~ as.factor(g)"), r"write C\(x\)"),
    ],
)
def test_bad_questions_name_the_remedy(call, message):
    with pytest.raises(ValueError, match=message):
        call(lb.find_map(declare("y ~ np.sqrt(x) + f + I(g >= 5)")))


def test_an_unidentified_contrast_warns():
    with pytest.warns(lb.DataWarning):
        fit = lb.find_map(declare("y ~ x + twice", TABLE.assign(twice=2 * TABLE.x)))
    with pytest.warns(lb.DataWarning, match="cannot identify this change"):
        fit.slope("x")


@given(
    st.sampled_from(["np.log", "log1p", "np.log2", "log10", "np.sqrt"]),
    st.sampled_from(["y", "y + 1", "2 * y / 5 + 3", "I(y - 0.01)"]),
    st.sampled_from(["{}", "I(100 * {} - 2)"]),
)
def test_a_back_transform_undoes_the_formula(function, inner, outer):
    data = declare(outer.format(f"{function}({inner})") + " ~ x").data
    back, z = find_back_transform(data.design), data.response
    assert back.name == "y"
    assert_allclose(back(z), TABLE.y)
    assert_allclose(np.exp(back.log_slope(z)), (back(z + 1e-5) - back(z - 1e-5)) / 2e-5, 1e-5)
    sd = 0.8 / back.rate
    mean = integrate.quad(lambda t: back(z[0] + sd * t) * stats.norm.pdf(t), -12, 12)[0]
    assert back.mean(z[0], sd**2) == pytest.approx(mean)


def test_back_transformed_predictions_transform_each_draw():
    model, new = declare("np.log(y) ~ x + offset(z / 10)", weights="w"), TABLE.head(5)
    post = lb.sample(model, seed=0)
    found, mu = post.predict(new, back_transform=True), curves(post, new)
    variances = post.draws["sigma"].ravel() ** 2 / new.w.to_numpy()[:, None]
    assert_allclose(found.estimate, np.exp(mu).mean(axis=1))
    assert_allclose(found["mean"], np.exp(mu + variances / 2).mean(axis=1))
    assert_allclose(found.iloc[:, 1:5], np.exp(post.predict(new).iloc[:, 1:]))
    assert_allclose(lb.gaussian_posterior(model).predict(new, back_transform=True), found, 0.02)
    robust = lb.sample(declare("np.log(y) ~ x", likelihood=lb.Laplace()), seed=0)
    assert "mean" not in robust.predict(new, back_transform=True)


@pytest.mark.parametrize(
    "fit",
    [
        lambda model: lb.sample(model, seed=0),
        lb.gaussian_posterior,
        lb.find_map,
        lb.principal_components,
        lambda model: lb.regularization_path(model, [1.0], cv=3, seed=0),
    ],
)
def test_an_offset_is_taken_from_the_response_and_added_to_predictions(fit):
    rows = TABLE[["y", "x", "z", "w"]]
    formulas = "y ~ . + offset(w) + offset(2 * w)", "I(y - (w + 2 * w)) ~ x + z"
    ours, plain = (fit(declare(formula, rows, prior=lb.Ridge())) for formula in formulas)
    for new in None, rows:
        assert_allclose(ours.predict(new), plain.predict(new).add(3 * rows.w, axis=0))
    assert_allclose(ours.model.take(range(9)).data.response, rows.y[:9])


def test_the_frame_has_the_summarys_rows_as_columns():
    post = lb.sample(declare("y ~ f + s(x, k=5) + (1|g)"), 200, seed=0)
    for every in False, True:
        pd.testing.assert_series_equal(
            post.to_frame(all=every).mean(), post.summary(all=every)["mean"], check_names=False
        )


@pytest.mark.parametrize("back", [False, True])
def test_pairwise_answers_are_differences_in_each_draw(back):
    post = lb.sample(declare("np.log(y) ~ x * f + flag + (x|g)"), 500, seed=0)
    after, before = (
        post.predictive_draws(TABLE.assign(x=x), noise=False, back_transform=back) for x in (3, 2)
    )
    means = (after - before).groupby(TABLE.f).mean()
    found = post.contrast("x", (2, 3), by="f", pairwise=True, back_transform=back)
    assert list(found.index.get_level_values("f")) == ["b - a", "c - a", "c - b"]
    for row, (later, earlier) in zip(found.to_numpy(), ["ba", "ca", "cb"], strict=True):
        np.testing.assert_allclose(row, summarised(means.loc[later] - means.loc[earlier]))


def test_a_pairwise_slope_is_the_interaction():
    exact = lb.gaussian_posterior(declare("y ~ x * flag", prior=lb.Flat()))
    found = exact.slope("x", by="flag", pairwise=True).loc["True - False", ["estimate", "sd"]]
    np.testing.assert_allclose(found, exact.summary().loc["x:flag", ["mean", "sd"]])
    with pytest.raises(ValueError, match="values of by="):
        exact.slope("x", pairwise=True)
