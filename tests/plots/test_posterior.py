import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import linbayes as lb
from tests.catalogue import simulate
from tests.inference.handmade import around_least_squares

X, Y = simulate(60, 3)
NAMES = ["$ to $_", "_b", r"$\bad$"]
TABLE = pd.DataFrame(X * [1, 10, 100], columns=NAMES)
MODEL = lb.Regression(TABLE, pd.Series(Y, name="$y^$"))
POST = around_least_squares(MODEL, draws=200)


@pytest.fixture(autouse=True)
def rendered():
    """Draw every figure, which fails if a name is taken for mathematics."""
    yield
    try:
        for number in plt.get_fignums():
            plt.figure(number).canvas.draw()
    finally:
        plt.close("all")


def ticks(ax):
    return [label.get_text().replace(r"\$", "$") for label in ax.get_yticklabels()]


def bars(ax, width):
    lines = [line for line in ax.lines if line.get_linewidth() == width]
    return np.array([[line.get_ydata()[0], *line.get_xdata()] for line in lines])


@pytest.mark.parametrize("per_sd", [False, True])
def test_coefficients_are_the_draws_quantiles_beside_their_names(per_sd):
    _, given = plt.subplots()
    ax = lb.plots.coefficients(POST, prob=0.9, per_sd=per_sd, ax=given)
    w = POST.draws["w"] * (TABLE.std(ddof=0).to_numpy() if per_sd else 1)
    assert ax is given
    assert len(plt.get_fignums()) == 1
    assert ticks(ax) == NAMES
    np.testing.assert_allclose(bars(ax, 1.2)[:, 0], ax.get_yticks())
    np.testing.assert_allclose(bars(ax, 1.2)[:, 1:].T, np.quantile(w, [0.05, 0.95], axis=(0, 1)))


def test_a_polynomial_is_scaled_by_the_sd_of_its_raw_powers():
    x = X[:, 0] + 5
    estimate = lb.find_map(lb.Regression(x, Y, basis=lb.Polynomial(2)))
    drawn = bars(lb.plots.coefficients(estimate, per_sd=True), 1.2)
    np.testing.assert_allclose(drawn[:, 1], estimate.coef * [x.std(), (x**2).std()])


def test_fits_of_any_kind_and_with_other_terms_stand_side_by_side():
    small = lb.gaussian_posterior(lb.Regression(TABLE[["_b"]], Y))
    ax = lb.plots.coefficients({"_all": POST, "$x^$": small, "mode": lb.find_map(MODEL)})
    drawn = bars(ax, 1.2)
    assert len(set(drawn[:, 0])) == 7
    np.testing.assert_allclose(drawn[3], [-1, *small.summary().loc["_b", ["ci_lower", "ci_upper"]]])
    assert len(ax.get_legend().get_texts()) == 3


def test_principal_components_are_points():
    fit = lb.principal_components(MODEL, 2)
    np.testing.assert_allclose(bars(lb.plots.coefficients(fit), 1.2)[:, 1], fit.coef)


def test_of_many_terms_the_largest_are_shown_and_the_title_says_so():
    wide = simulate(300, 50)[0]
    ax = lb.plots.coefficients(lb.find_map(lb.Regression(wide, wide @ np.arange(1, 51) ** 2)))
    assert "40 largest of 50" in ax.get_title()
    assert ticks(ax) == [f"x{j}" for j in range(10, 50)]


@pytest.mark.parametrize("kind", ["kde", "ecdf"])
def test_predictive_check_spans_the_bulk_despite_an_outlier(kind):
    y = pd.Series(np.append(Y[:-1], 1e6), name="$y^$")
    post = lb.sample(lb.Regression(X, y, likelihood=lb.StudentT()), seed=0)
    ax = lb.plots.predictive_check(post, 7, kind=kind)
    assert len(ax.lines) == 8
    assert ax.get_xlim()[0] < Y.min() < Y.max() < ax.get_xlim()[1] < 50
    assert "1 beyond" in ax.get_legend().get_texts()[0].get_text()


def test_predictive_check_draws_the_distribution_of_each_data_set():
    samples = [*POST.predictive_draws(draws=3, seed=4).to_numpy().T, Y]
    steps, curves = (
        lb.plots.predictive_check(POST, 3, kind=kind, seed=4).lines for kind in ("ecdf", "kde")
    )
    for sample, step, curve in zip(samples, steps, curves, strict=True):
        x, share = step.get_data()
        np.testing.assert_allclose(share, np.mean(sample <= x[:, None], axis=1))
        x, density = curve.get_data()
        assert np.trapezoid(density, x) == pytest.approx(1, abs=0.02)
        assert np.trapezoid(x * density, x) == pytest.approx(sample.mean(), abs=0.1 * sample.std())


def test_traces_show_each_chain():
    assert len(lb.plots.traces(POST)) == 5
    (ax,) = lb.plots.traces(POST, "_b")
    np.testing.assert_array_equal([line.get_ydata() for line in ax.lines], POST.draws["w"][..., 1])
    assert ax.get_title() == "_b"


@pytest.mark.filterwarnings("ignore:.*Pareto")
def test_comparison_shows_the_differences():
    poor = around_least_squares(MODEL, sigma=3, spread=1, draws=200)
    table = az.compare({"$a^$": POST.loo(), "b": poor.loo()}, round_to="none")
    ax = lb.plots.comparison(table)
    assert ticks(ax) == ["$a^$", "b"]
    np.testing.assert_allclose(ax.collections[0].get_offsets()[:, 0], table.elpd_diff)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"terms must be among .* got 'c'"):
        lb.plots.coefficients(POST, ["_b", "c"])
    with pytest.raises(TypeError, match="dict of fits"):
        lb.plots.coefficients([POST])
    with pytest.raises(TypeError, match=r"lb\.sample"):
        lb.plots.traces(lb.find_map(MODEL))
    with pytest.raises(TypeError, match=r"comparisons\.compare"):
        lb.plots.comparison({"a": POST})
