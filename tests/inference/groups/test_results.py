"""What the results of a model with group effects give: names, predictions, plots and files."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

import linbayes as lb
from tests.cases.grouped import grouped

TABLE = grouped(120, 12)
METHODS = {"closed form": lb.gaussian_posterior, "draws": partial(lb.sample, seed=0)}


@pytest.fixture(scope="module", params=METHODS)
def fit(request):
    return METHODS[request.param](lb.Regression.from_formula("y ~ x0 + (x0|g) + (1|h)", TABLE))


def test_summaries_list_effects_only_if_asked(fit):
    assert "cor(g: intercept, x0)" in fit.scales and "g[3]: x0" not in fit.summary().index
    table = fit.group_effects("g")
    assert list(table.columns) == list(fit.summary().columns) and len(table) == 24
    assert table.loc[(3, "x0"), "mean"] == fit.summary(all=True).loc["g[3]: x0", "mean"]
    with pytest.raises(ValueError, match="no grouping 'x0'"):
        fit.group_effects("x0")


def test_a_known_level_has_its_effect_and_a_new_one_the_population_s_spread(fit):
    rows = pd.DataFrame({"x0": 2.0, "g": [3, 99], "h": 0})
    found, population = fit.predict(rows), fit.predict(rows[["x0"]], groups=False)
    own, other = fit.group_effects("g")["mean"][3], fit.group_effects("h")["mean"].iloc[0]
    np.testing.assert_allclose(
        found.estimate - population.estimate - other, [own @ [1, 2], 0], atol=1e-9
    )
    known, new = found.ci_upper - found.ci_lower
    assert new > 1.5 * known


@pytest.mark.parametrize("prior", [None, lb.Flat(), lb.Lasso()], ids=repr)
@pytest.mark.parametrize("noise", [lb.Gaussian(), lb.StudentT(), lb.Quantile(0.7)], ids=repr)
def test_the_mode_is_cvxpy_s_and_one_with_other_effects_is_not(noise, prior):
    options = {"likelihood": noise, "prior": prior, "intercept": lb.Normal(0, 2)}
    options["weights"] = np.linspace(0.5, 2, len(TABLE))
    model = lb.Regression.from_formula("y ~ x0 + (x0|g) + (1|h)", TABLE, **options)
    mode = lb.find_map(model)
    report = lb.comparisons.check_map(model, mode)
    assert report.passed and report.table.cvxpy["objective"] == pytest.approx(mode.objective)
    other = replace(mode, effects=tuple(1.01 * own for own in mode.effects))
    assert not lb.comparisons.check_map(model, other).passed


def test_a_mode_saves_with_its_effects(tmp_path):
    mode = lb.find_map(lb.Regression.from_formula("y ~ x0 + (x0|g)", TABLE))
    mode.save(tmp_path / "fit.nc")
    expected = lb.gaussian_posterior(mode.model).predict().estimate
    np.testing.assert_allclose(lb.load(tmp_path / "fit.nc").predict(TABLE), expected)


def test_rows_of_one_new_level_share_its_draw():
    post = lb.sample(lb.Regression.from_formula("y ~ (1|g)", TABLE), seed=0)
    draws = post.predictive_draws(pd.DataFrame({"g": [50, 50, 51]}), noise=False, seed=0)
    assert draws.iloc[0].equals(draws.iloc[1]) and draws.iloc[0].corr(draws.iloc[2]) < 0.3


@pytest.mark.parametrize("rows", [True, False])
def test_a_file_keeps_the_fit(fit, rows, tmp_path):
    fit.save(tmp_path / "fit.nc", rows=rows)
    loaded, new = lb.load(tmp_path / "fit.nc"), TABLE.assign(g=TABLE.g + 3)
    pd.testing.assert_frame_equal(loaded.summary(all=True), fit.summary(all=True))
    pd.testing.assert_frame_equal(loaded.predict(new), fit.predict(new))


def test_the_levels_are_plotted_in_order(fit):
    ax, means = lb.plots.group_effects(fit, "g", "x0"), fit.group_effects("g")["mean"][:, "x0"]
    assert [int(x.get_text()) for x in ax.get_yticklabels()] == list(means.sort_values().index)
    np.testing.assert_allclose(ax.lines[-1].get_xdata(), means.sort_values())


@pytest.mark.parametrize(("by", "levels"), [(None, 12), ("h", 3)])
def test_each_level_has_its_line(fit, by, levels):
    population, *lines = lb.plots.effect(fit, "x0", by, points=False).lines
    gaps = [line.get_ydata()[0] - population.get_ydata()[0] for line in lines]
    effects = fit.group_effects(by or "g")["mean"].to_numpy().reshape(levels, -1)
    expected = effects @ [1, population.get_xdata()[0]][: effects.shape[1]]
    np.testing.assert_allclose(np.sort(gaps), np.sort(expected), atol=1e-9)
    with pytest.raises(ValueError, match="only labels"):
        lb.plots.effect(fit, "g")
