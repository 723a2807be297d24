import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import linbayes as lb
from tests.plots.test_posterior import rendered  # noqa: F401

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": RNG.uniform(1, 9, 91),
        "z": RNG.normal(size=91),
        "g": RNG.choice(["$a^$", "_b", "c"], 91, p=[0.2, 0.6, 0.2]),
        "day": pd.date_range("2020", periods=91),
    },
    index=[f"${i}^$" for i in range(91)],
)
TABLE["y"] = np.log(TABLE.x) * (1 + (TABLE.g == "c")) + TABLE.z + RNG.normal(0, 0.1, 91)
MODEL = lb.Regression.from_formula("y ~ np.log(x) * g + z + day", TABLE)
TYPICAL = {"x": TABLE.x.median(), "z": TABLE.z.median(), "g": "_b", "day": TABLE.day.median()}
FITS = [
    lambda model: lb.sample(model, seed=0),
    lb.gaussian_posterior,
    lb.find_map,
    lb.principal_components,
]


def estimate(fit, **values):
    predicted = fit.predict(pd.DataFrame(TYPICAL | values))
    return predicted if predicted.ndim == 1 else predicted.estimate


@pytest.mark.parametrize("fit", FITS)
def test_each_groups_curve_is_the_prediction_with_the_others_typical(fit):
    fit = fit(MODEL)
    ax = lb.plots.effect(fit, "x", by="g", at={"z": 2.0})
    for line, (level, rows) in zip(ax.lines, TABLE.groupby("g"), strict=True):
        grid, drawn = line.get_data()
        assert (grid[0], grid[-1]) == (rows.x.min(), rows.x.max())
        np.testing.assert_allclose(drawn, estimate(fit, x=grid, g=level, z=2.0))


@pytest.mark.parametrize("fit", FITS)
def test_a_categorical_predictor_has_a_point_for_each_level(fit):
    fit = fit(MODEL)
    (line,) = lb.plots.effect(fit, "g").lines
    np.testing.assert_allclose(line.get_ydata(), estimate(fit, g=["$a^$", "_b", "c"]))


def test_dates_and_numeric_groups():
    ax = lb.plots.effect(lb.find_map(MODEL), "day", by="z", points=False)
    assert len(ax.lines) == 3
    assert not ax.collections
    assert ax.get_xticklabels()[1].get_text().startswith("2020-")


def test_a_narrow_bump_is_drawn_as_computed():
    x = np.sort(np.append(np.linspace(0, 100, 50), RNG.normal(50, 0.02, 100)))
    y = np.exp(-(((x - 50) / 0.02) ** 2) / 2) + RNG.normal(0, 0.01, 150)
    post = lb.sample(lb.Regression(x, y, basis=lb.GaussianBasis([50.0], 0.02)), seed=0)
    ax = lb.plots.effect(post, "x0")
    grid, drawn = ax.lines[0].get_data()
    table = post.predict(grid)
    assert drawn.max() == pytest.approx(1, abs=0.02)
    for band, prefix in zip(ax.collections, ("ci", "pi"), strict=False):
        edges = table[[f"{prefix}_lower", f"{prefix}_upper"]]
        np.testing.assert_array_equal(
            np.unique(band.get_paths()[0].vertices[:, 1]), np.unique(edges)
        )
    np.testing.assert_allclose(np.sort(ax.collections[2].get_offsets()[:, 1]), np.sort(y))


@pytest.mark.parametrize("fit", [FITS[0], lb.find_map])
def test_outliers_are_marked_and_flatten_nothing(fit):
    table = TABLE.assign(y=TABLE.y + 1e6 * (np.arange(91) == 5))
    fit = fit(lb.Regression.from_formula("y ~ np.log(x) * g + z", table, likelihood=lb.StudentT()))
    ax = lb.plots.residuals(fit, threshold=5)
    assert [text.get_text() for text in ax.texts] == [r"\$5^\$"]
    assert [len(points.get_offsets()) for points in ax.collections] == [90, 1]
    ax = lb.plots.effect(fit, "x")
    assert ax.get_ylim()[1] < 10
    assert ax.lines[-1].get_xdata().tolist() == [TABLE.x.iloc[5]]


def test_bad_arguments_are_named():
    fit = lb.find_map(MODEL)
    with pytest.raises(ValueError, match=r"no input 'np\.log\(x\)'\. It has 'x'"):
        lb.plots.effect(fit, "np.log(x)")
    with pytest.raises(ValueError, match="different inputs"):
        lb.plots.effect(fit, "x", by="x")
    with pytest.raises(TypeError, match=r"lb\.sample"):
        lb.plots.residuals(MODEL)


def test_booleans_keep_their_names_and_a_skewed_input_gets_a_log_axis():
    table = TABLE.assign(size=np.exp(4 * TABLE.z), big=TABLE.x > 5)
    fit = lb.find_map(lb.Regression.from_formula("y ~ np.log(size) + big", table))
    ax = lb.plots.effect(fit, "size", by="big")
    assert ax.get_xscale() == "log"
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["False", "True"]
    (line,) = lb.plots.effect(fit, "big").lines
    assert np.diff(line.get_ydata())[0] == pytest.approx(fit.coef["big"])


def test_groups_keep_the_key_to_their_bands():
    legend = lb.plots.effect(lb.gaussian_posterior(MODEL), "x", "g").get_legend()
    names = [text.get_text() for text in legend.get_texts()]
    assert names[2:] == ["c", "95% credible", "95% predictive"]


def test_the_names_of_outliers_stay_apart_and_inside_the_axes():
    x = np.r_[np.linspace(0, 1, 60), 0.5, 0.5, 0.5, 1]
    y = pd.Series(x + 0.1 * np.sin(99 * x) + 2 * (np.arange(64) >= 60)).add_prefix("row number ")
    ax = lb.plots.residuals(lb.find_map(lb.Regression(x, y, likelihood=lb.Laplace())))
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert len(boxes) == 3
    assert all(box.count_overlaps(boxes) == 1 and box.x1 < ax.bbox.x1 for box in boxes)


def texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("plot", [lambda fits, **k: lb.plots.effect(fits, "x", **k), lb.plots.fit])
def test_a_dict_of_fits_is_a_fan_and_labels_gather(plot):
    models = {q: lb.Regression(TABLE.x, TABLE.y, likelihood=lb.Quantile(q)) for q in (0.2, 0.8)}
    fits = {q: lb.sample(model, seed=0) for q, model in models.items()}
    ax = plot(fits, color=["red", "blue"])
    for line, fit, color in zip(ax.lines, fits.values(), ("red", "blue"), strict=True):
        np.testing.assert_allclose(line.get_ydata(), fit.estimate(line.get_xdata()))
        assert line.get_color() == color
    assert texts(ax)[:3] == ["0.2", "0.8", "95% credible"]
    plot(lb.find_map(models[0.2]), label="mode", bands=None, ax=ax)
    assert texts(ax)[:3] == ["0.2", "0.8", "mode"]
    assert "95% credible" not in texts(plot(fits[0.2], bands="predictive"))
    with pytest.raises(ValueError, match="color must be a colour or a list of 2"):
        plot(fits, color=["red"])


def test_the_title_says_where_the_others_are_held():
    title = lb.plots.effect(lb.find_map(MODEL), "x", at={"z": 2.0}).get_title()
    assert title == "At z = 2, g = _b, day = 2020-02-15"


def test_back_transformed_points_are_the_data():
    post = lb.sample(lb.Regression.from_formula("np.log(x) ~ y", TABLE), seed=0)
    ax = lb.plots.effect(post, "y", back_transform=True)
    np.testing.assert_allclose(np.sort(ax.collections[2].get_offsets()[:, 1]), np.sort(TABLE.x))
    grid, drawn = ax.lines[0].get_data()
    np.testing.assert_allclose(drawn, post.predict({"y": grid}, back_transform=True).estimate)
    assert ax.get_ylabel() == "x"


def test_a_model_shows_its_priors():
    priors = {"prior": lb.Normal(2, 0.5), "intercept": lb.Normal(0, 1e-6)}
    model = lb.Regression(TABLE.x, TABLE.y, likelihood=lb.Gaussian(scale=1), **priors)
    ax = lb.plots.effect(model, "x")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), 2 * ax.lines[0].get_xdata())
    top = ax.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(2.98 * TABLE.x.max(), rel=0.03)
    assert lb.plots.predictive_check(model).get_xlim()[1] > 18
    with pytest.raises(ValueError, match="proper prior"):
        lb.plots.effect(lb.Regression(TABLE.x, TABLE.y, prior=lb.Flat()), "x")


def test_a_legend_stays_inside_small_axes_and_weights_can_be_sorted():
    figure, panels = plt.subplots(3, 3, figsize=(8, 6), layout="constrained")
    fit = lb.gaussian_posterior(MODEL)
    ax = lb.plots.effect(fit, "x", "g", ax=panels[0, 0])
    names = lb.plots.coefficients(fit, sort=True, ax=panels[1, 1]).get_yticklabels()
    figure.draw_without_rendering()
    assert (ax.get_legend().get_window_extent().size < [0.6, 0.7] * ax.bbox.size).all()
    assert [x.get_text().replace("\\", "") for x in names] == list(fit.mean[1:].nlargest(9).index)


def test_a_treatment_of_whole_subjects_has_two_levels_and_no_subjects_lines():
    table = TABLE.assign(subject=np.arange(91) % 10, treated=np.arange(91) % 2)
    fit = lb.gaussian_posterior(lb.Regression.from_formula("y ~ treated + x + (1|subject)", table))
    between, within = (lb.plots.effect(fit, name) for name in ("treated", "x"))
    assert [tick.get_text() for tick in between.get_xticklabels()] == ["0", "1"]
    assert "each subject" not in [text.get_text() for text in between.get_legend().texts]
    assert "each subject" in [text.get_text() for text in within.get_legend().texts]
