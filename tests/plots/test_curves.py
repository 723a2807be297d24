import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import linbayes as lb

X = np.linspace(0, 1, 120)
BUMP = np.exp(-0.5 * ((X - 0.5) / 0.01) ** 2) + np.random.default_rng(0).normal(0, 0.02, 120)


@pytest.fixture
def ax():
    yield plt.subplots()[1]
    plt.close("all")


@pytest.fixture(scope="module")
def model():
    return lb.Regression(X, BUMP, basis=lb.GaussianBasis([0.2, 0.5], 0.01), prior=lb.Ridge())


@pytest.mark.parametrize("method", ["gaussian_posterior", "sample"])
def test_the_drawn_bands_are_the_computed_ones(model, method, ax):
    result = getattr(lb, method)(model)
    assert lb.plots.fit(result, prob=0.8, curves=3, ax=ax) is ax
    x, line = ax.lines[0].get_data()
    table = result.predict(x, 0.8)
    np.testing.assert_allclose(line, table["estimate"])
    assert line.max() > 0.95 and len(ax.lines) == 4
    for band, kind in zip(ax.collections, ["ci", "pi"], strict=False):
        edges = pd.DataFrame(band.get_paths()[0].vertices).groupby(0)[1].agg(["min", "max"])
        np.testing.assert_allclose(edges, table[[f"{kind}_lower", f"{kind}_upper"]])
    np.testing.assert_array_equal(ax.collections[2].get_offsets(), np.column_stack([X, BUMP]))


@pytest.mark.parametrize("method", ["find_map", "principal_components"])
def test_a_point_estimate_is_a_line(model, method, ax):
    result = getattr(lb, method)(model)
    (line,) = lb.plots.fit(result, [1, 0.5, 0], ax=ax).lines
    np.testing.assert_allclose(line.get_ydata(), result.predict([0, 0.5, 1]))


@pytest.mark.parametrize("plot", [lb.plots.fit, lambda fit, ax: lb.plots.effect(fit, "x0", ax=ax)])
def test_the_unit_of_the_weights_does_not_change_the_predictive_band(plot, ax):
    bands = []
    for unit in 1, 1000:
        ax.clear()
        plot(lb.gaussian_posterior(lb.Regression(X, BUMP, weights=unit * (1 + X))), ax=ax)
        bands.append(ax.collections[1].get_paths()[0].vertices)
    np.testing.assert_allclose(*bands, atol=1e-6)


def test_a_polynomial_basis_is_drawn_as_raw_powers(ax):
    lb.plots.basis_functions(lb.Regression(X + 3, BUMP, basis=lb.Polynomial(3)), ax=ax)
    powers = ax.lines[0].get_xdata()[:, None] ** [1, 2, 3]
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], powers.T)


def test_a_basis_alone_and_two_sigmoid_minus_one_is_tanh_of_half(ax):
    for basis in (lb.SigmoidBasis([0.2], 0.1), lb.TanhBasis([0.2], 0.1)):
        lb.plots.basis_functions(basis, X, ax=ax)
    sigmoid, tanh = (line.get_ydata() for line in ax.lines)
    np.testing.assert_allclose([2 * sigmoid - 1, tanh], [np.tanh((X - 0.2) / 0.1 / 2)] * 2)


def test_the_kernel_plots_show_the_kernel(model, ax):
    exact = lb.gaussian_posterior(model)
    lb.plots.kernel_slices(exact, 0.5, X, ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), exact.equivalent_kernel([0.5]).iloc[0])
    (mesh,) = lb.plots.kernel_heatmap(exact, X, ax=ax).collections
    np.testing.assert_allclose(mesh.get_array(), exact.equivalent_kernel(X))


@pytest.mark.parametrize("plot", ["fit", "basis_functions", "kernel_slices", "kernel_heatmap"])
def test_dates_and_dollar_signs(plot, ax):
    days = pd.DataFrame({"$_{day$": pd.date_range("2020-01-01", periods=120)})
    exact = lb.gaussian_posterior(lb.Regression(days, pd.Series(BUMP, name="$^$")))
    getattr(lb.plots, plot)(exact, ax=ax).figure.canvas.draw()
    assert ax.get_xticklabels()[1].get_text().startswith("2020")


def test_chunked_data_needs_a_grid(ax):
    exact = lb.gaussian_posterior(lb.Regression.from_chunks(lambda: [(X, BUMP)]))
    with pytest.raises(ValueError, match="grid="):
        lb.plots.fit(exact, ax=ax)
    assert len(lb.plots.fit(exact, X, ax=ax).collections) == 2


def test_several_inputs_are_sent_to_effect():
    exact = lb.gaussian_posterior(lb.Regression(np.column_stack([X, X**2]), BUMP))
    with pytest.raises(ValueError, match=r"plots\.effect"):
        lb.plots.fit(exact)
