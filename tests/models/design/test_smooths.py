"""The columns of `s(x)`, and how a formula states them."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import make_smoothing_spline

import linbayes as lb
from linbayes.models import dataset


def table(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    x, z, g = rng.gamma(3, size=rows), rng.uniform(0, 24, rows), rng.choice(list("abc"), rows)
    y = np.sin(x) * (1 + (g == "b")) + np.cos(z * np.pi / 12) + rng.normal(0, 0.3, rows)
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": g})


TABLE = table()
FORMS = ["s(x)", "s(x, by=g)", "s(z, period=24)", "s(x, z)", "s(np.log(x), k=8)"]


def fit(terms, rows=TABLE, **options):
    return lb.gaussian_posterior(lb.Regression.from_formula(f"y ~ {terms}", rows, **options))


def columns(terms, new, rows=TABLE):
    return lb.Regression.from_formula(f"y ~ {terms}", rows).data.design.matrix(new)[0]


@pytest.mark.parametrize("terms", ["s(x)", "s(z, period=24)", "s(x, z)"])
@pytest.mark.parametrize("rows", [200, 3000])
def test_it_sums_to_zero_over_the_training_rows(terms, rows):
    assert_allclose(columns(terms, table(rows), table(rows)).mean(axis=0), 0, atol=1e-11)


def test_it_is_straight_beyond_the_rows_and_its_roughness_is_a_sum_of_squares():
    low, high = TABLE.x.min(), TABLE.x.max()
    for outside in np.linspace(low - 5, low, 9), np.linspace(high, high + 5, 9):
        assert_allclose(np.diff(columns("s(x)", outside), 2, axis=0), 0, atol=1e-10)
    second = np.diff(columns("s(x)", np.linspace(low, high, 20_000)), 2, axis=0)
    roughness = second.T @ second
    assert_allclose(roughness / roughness[1, 1], np.diag([0] + [1] * 18), atol=2e-3)
    assert columns("s(x)", TABLE)[:, 1:].var(axis=0).sum() == pytest.approx(
        1, abs=19.0**-2
    )  # less those past k


def test_with_a_column_for_each_value_it_is_the_smoothing_spline():
    rows = TABLE[:25].sort_values("x")
    prior, noise = {"s(x, k=25)": lb.Ridge(scale=2), ...: lb.Flat()}, lb.Gaussian(scale=0.5)
    exact, grid = (
        fit("s(x, k=25)", rows, prior=prior, likelihood=noise),
        np.linspace(rows.x.min(), rows.x.max(), 9999),
    )
    step = grid[1] - grid[0]
    unit = np.sum(np.diff(columns("s(x, k=25)", grid, rows)[:, 1], 2) ** 2) / step**3
    spline = make_smoothing_spline(rows.x, rows.y, lam=(0.5 / 2) ** 2 / unit)
    assert_allclose(exact.estimate(grid), spline(grid), atol=1e-4)


@given(
    terms=st.sampled_from(["s(x)", "s(x, by=g)", "s(x, z)", "Spline(x, 12)"]),
    unit=st.sampled_from([-1, -1e-6, 1e7]),
    shift=st.sampled_from([0, 2000]),
)
def test_the_fit_is_the_same_for_any_sign_unit_and_origin(terms, unit, shift):
    moved, prior = TABLE.assign(x=(TABLE.x + shift) * unit), lb.Ridge()
    # Spline's knots are single training values, so a mirror can move one to its neighbour.
    tolerance = 0.02 if terms.startswith("Spline") else 1e-5
    assert_allclose(
        fit(terms, moved, prior=prior).predict(), fit(terms, prior=prior).predict(), atol=tolerance
    )


def test_many_values_are_sampled_alike_for_either_sign():
    rows = table(5000)
    assert_allclose(
        fit("s(x)", rows).predict(), fit("s(x)", rows.assign(x=-rows.x)).predict(), atol=1e-6
    )


def test_the_fit_hardly_depends_on_k():
    usual = fit("s(x) + s(z)").predict()
    for k in 15, 60:
        change = fit(f"s(x, k={k}) + s(z, k={k})").estimate() - usual.estimate
        assert (change.abs() / (usual.ci_upper - usual.ci_lower)).max() < 0.1


def test_a_periodic_smooth_repeats_and_takes_whole_months():
    exact = fit("s(z, period=24)")
    assert_allclose(exact.estimate([0, 5.5]), exact.estimate([24, -18.5]))
    months = TABLE.assign(z=TABLE.z // 2)
    assert_allclose(fit("s(x) + s(z, period=12)", months).estimate(), TABLE.y, atol=1.5)


@pytest.mark.parametrize(
    "terms", ["s(x, by=g)", "g + s(x, by=g)", "C(g) + s(x, by=g)", "s(x, by=C(g))", "s(x, by=code)"]
)
def test_by_gives_each_level_its_own_curve_and_height(terms):
    rows = TABLE.assign(
        y=TABLE.y + 5 * (TABLE.g == "c"), code=TABLE.g.map({"a": 1, "b": 2, "c": 3})
    )
    exact = fit(f"{terms} + s(z)", rows)
    truth = (
        np.sin(rows.x) * (1 + (rows.g == "b")) + np.cos(rows.z * np.pi / 12) + 5 * (rows.g == "c")
    )
    assert np.std(exact.estimate() - truth) < 0.15
    assert len(exact.scales) == 5 and len(exact.summary()) == 3 and not exact.model.aliased


def test_a_key_gives_all_the_levels_one_scale():
    scales = fit("s(x, by=g)", prior={"s(x, by = g)": lb.Ridge()}).scales
    assert list(scales.index) == ["sigma", "sd(s(x, by = g))"]


@pytest.mark.parametrize("values", [2, 3, 7])
def test_few_distinct_values_give_fewer_columns(values):
    rows = TABLE.assign(x=np.arange(200) % values)
    assert len(fit("s(x)", rows).model.terms) == values - 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("prior", [None, lb.Flat()], ids=repr)
def test_a_linear_part_gives_way_to_the_same_term(prior):
    twice, once = fit("s(x) + x + s(z)", prior=prior), fit("s(x) + s(z)", prior=prior)
    assert twice.model.aliased == ("s(x)[1]",)
    assert_allclose(twice.predict(TABLE), once.predict(), atol=1e-6)


def test_the_period_of_dates_may_be_text():
    rows = TABLE.assign(t=pd.Timestamp("2020-01-01") + pd.to_timedelta(TABLE.z, "h"))
    assert_allclose(
        fit("s(t, period='24h')", rows).estimate(), fit("s(z, period=24)").estimate(), atol=1e-5
    )


@pytest.mark.parametrize("seed", range(4))
def test_reml_survives_a_level_with_a_narrow_range(seed):
    rng = np.random.default_rng(seed)
    g, u = rng.choice(list("pqr"), 600), rng.uniform(0, 6, 600)
    y = np.sin(np.where(g == "p", 1.5 * u, u)) + rng.normal(0, 0.3, 600)
    rows = pd.DataFrame({"g": g, "x": np.where(g == "p", u / 10, u), "y": y})
    assert fit("s(x, by=g)", rows, prior=lb.Flat()).sigma < 0.4


def test_a_column_or_a_function_named_s_keeps_its_meaning():
    assert fit("s + s(x, k=3)", TABLE.assign(s=TABLE.z)).model.terms[0] == "s"

    def s(values, by=1):
        return values * by

    assert lb.Regression.from_formula("y ~ s(x, by=2)", TABLE).terms == ("s(x, by=2)",)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("s(g)", r"'g' holds labels.*by=g"),
        ("s(x, 5)", r"s\(x, k=10\)"),
        ("s(x, k=2)", "k must be at least 3"),
        ("s(x, k=5000)", "at most 1,000"),
        ("s(x, period=0)", "period must be positive"),
        ("s(x, z, period=3)", "one input"),
        ("s(x, by=h)", "'h'"),
        ("s(x, by=z)", r"200 levels.*s\(x\):z"),
        ("s(x, by=g):z", "interaction"),
        ("s(x):s(z)", r"s\(x, z\)"),
        ("s(x, bs='cr')", "k, by or period"),
        ("s(np.log(x - 1))", "NaN"),
    ],
)
def test_a_mistake_is_named(terms, message):
    with pytest.raises(ValueError, match=message):
        fit(terms)


@pytest.mark.parametrize("terms", FORMS)
def test_chunks_dask_and_a_file_give_the_same_fit(terms, tmp_path):
    rows, formula = table(2500), f"y ~ {terms}"
    exact, new = fit(terms, rows), TABLE[:20]
    parts = [part for _, part in rows.sort_values("x").groupby(np.arange(2500) // 600)]
    exact.save(tmp_path / "fit.nc", rows=False)
    for other in (
        lb.gaussian_posterior(lb.Regression.from_chunks(lambda: parts, formula=formula)),
        fit(terms, dd.from_pandas(rows, 3)),
        lb.load(tmp_path / "fit.nc"),
    ):
        assert_allclose(other.predict(new), exact.predict(new), atol=1e-6)
        assert_allclose(other.scales, exact.scales, rtol=1e-5)


@pytest.mark.parametrize("noise", [lb.Gaussian(), lb.Huber()], ids=repr)
def test_columns_made_part_by_part_give_the_same_fit(noise, monkeypatch):
    def estimate():
        options = {"likelihood": noise, "weights": "z", "prior": {"s(x)": lb.Ridge(scale=1)}}
        return lb.find_map(lb.Regression.from_formula("np.exp(y) ~ s(x) + g", TABLE, **options))

    whole = estimate().estimate()
    monkeypatch.setattr(dataset, "_CELLS_HELD", 0)
    monkeypatch.setattr(dataset, "_CELLS_PER_PART", 1)
    assert_allclose(estimate().estimate(), whole, atol=1e-7)


@pytest.mark.parametrize("method", [lb.gaussian_posterior, lb.find_map, lb.sample])
def test_summaries_leave_out_its_weights_unless_asked(method):
    result = method(lb.Regression.from_formula("y ~ s(x) + g + s(z)", TABLE))
    assert "s(x)[" not in repr(result) and "sd(s(x))" in repr(result)
    ticks = lb.plots.coefficients(result).get_yticklabels()
    assert [tick.get_text() for tick in ticks] == ["g[T.b]", "g[T.c]"]
    assert len(lb.plots.coefficients(result, all=True).get_yticks()) == 40
    if result.has_intervals:
        assert len(result.summary(all=True)) - len(result.summary()) == 38
