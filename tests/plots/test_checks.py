import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import linbayes as lb
from tests.catalogue import simulate

NAME = r"$\oops$"


@pytest.fixture
def model():
    X, y = simulate(15, 2)
    yield lb.Regression(pd.DataFrame(X, columns=[NAME, "_b"]), y, likelihood=lb.Gaussian(scale=1))
    plt.close("all")


def test_the_curve_is_the_closed_form(model):
    report = lb.comparisons.check_posterior(model, lb.sample(model, seed=0), seed=1)
    _, ax = plt.subplots()
    assert lb.plots.posterior_check(report, NAME, ax=ax) is ax
    x, density = ax.lines[0].get_data()
    exact = lb.gaussian_posterior(model)
    assert density == pytest.approx(stats.norm.pdf(x, exact.mean[NAME], exact.sd[NAME]))
    ax.figure.canvas.draw()


def test_several_variables_against_another_sampler(model):
    one, two = (lb.sample(model, seed=seed) for seed in (0, 1))
    report = lb.comparisons.check_posterior(model, one, reference=two)
    ax = lb.plots.posterior_check(report)
    assert len(ax.lines) == len(ax.get_yticks()) == 3
    ax.figure.canvas.draw()
    for variables, got in (("sigma", "'sigma'"), ([], "none")):
        with pytest.raises(ValueError, match=f"variables must be among .* got {got}"):
            lb.plots.posterior_check(report, variables)
    with pytest.raises(TypeError, match="check_calibration"):
        lb.plots.calibration(report)


def test_the_rank_plot_is_the_ecdf_less_uniform(model):
    report = lb.comparisons.check_calibration(model, 30, seed=0)
    ax = lb.plots.calibration(report)
    levels, excess = ax.lines[1].get_data()
    ecdf = stats.ecdf(report.arrays["ranks"][:, 1]).cdf.evaluate(levels)
    assert np.allclose(excess, ecdf - levels)
    assert len(ax.get_legend().get_texts()) == 5
    ax.figure.canvas.draw()
