"""What every kind of result must do. A new kind is tested by being listed."""

import pickle
from dataclasses import FrozenInstanceError
from functools import cache, partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linbayes as lb
from linbayes.inference.results.result import Result

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {"<x>": RNG.uniform(5, 9, 50), "g": list("ab") * 25}, [f"r{i}" for i in range(50)]
)
Y = (ROWS["<x>"] - 7) ** 2 + (ROWS.g == "b") + RNG.normal(0, 0.3, 50)
MODEL = lb.Regression(
    ROWS, Y, basis=lb.Polynomial(2), prior=lb.Ridge(), weights=RNG.uniform(1, 4, 50)
)
KINDS = {
    lb.Posterior: partial(lb.sample, seed=0),
    lb.GaussianPosterior: lb.gaussian_posterior,
    lb.Estimate: lb.find_map,
    lb.PrincipalComponents: partial(lb.principal_components, components=3),
    lb.RegularizationPath: partial(lb.regularization_path, penalties=[1.0, 0.01]),
}
every_kind = pytest.mark.parametrize("kind", KINDS)
single_fits = pytest.mark.parametrize("kind", list(KINDS)[:-1])
PLOTS = [lb.plots.coefficients, lb.plots.residuals, lambda fit: lb.plots.effect(fit, "<x>")]


@cache
def fitted(kind):
    return KINDS[kind](MODEL)


def test_every_public_kind_is_listed():
    public = (getattr(lb, name) for name in lb.__all__)
    assert {kind for kind in public if isinstance(kind, type) and issubclass(kind, Result)} == {
        *KINDS
    }


@every_kind
def test_it_is_an_immutable_result_that_prints_as_text(kind):
    result = fitted(kind)
    assert type(result) is kind and result.model.terms == MODEL.terms
    assert "<x>" not in result._repr_html_() and repr(result)
    with pytest.raises(FrozenInstanceError):
        result.model = None


@every_kind
def test_it_predicts_on_the_rows_own_index(kind):
    result, new = fitted(kind), ROWS[::-7]
    predicted = pd.DataFrame(result.predict(new))
    assert predicted.index.equals(new.index)
    assert_allclose(predicted.iloc[:, 0], pd.DataFrame(result.predict()).iloc[::-7, 0])
    assert_allclose(predicted.iloc[:, 0], Y[::-7], atol=1)
    with pytest.raises(ValueError, match="'c'"):
        result.predict(new.assign(g="c"))


@every_kind
@pytest.mark.parametrize("rows", [True, False])
def test_it_survives_a_file_and_a_pickle(kind, rows, tmp_path):
    result = fitted(kind)
    result.save(tmp_path / "fit.nc", rows=rows)
    for copy in (lb.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(result))):
        assert type(copy) is kind and repr(copy) == repr(result)
        assert_allclose(copy.predict(ROWS), result.predict(ROWS))


@single_fits
def test_its_point_gives_its_estimates_and_residuals(kind):
    result, x = fitted(kind), ROWS["<x>"]
    columns = np.c_[np.ones(50), x, x**2, ROWS.g == "b"]
    assert_allclose(result.estimate(), columns @ MODEL.problem.reported(result.point))
    assert_allclose(result.estimate(ROWS), pd.DataFrame(result.predict(ROWS)).iloc[:, 0])
    z = result.standardized_residuals()
    assert z.index.equals(ROWS.index) and 0.7 < z.std() < 1.4


@single_fits
def test_it_has_intervals_and_curves_or_says_not(kind):
    result = fitted(kind)
    if not result.has_intervals:
        with pytest.raises(TypeError, match="no posterior"):
            result.curves(ROWS)
        return
    band, curves = result.predict(ROWS, 0.5, weights=2), result.curves(ROWS, 2000, seed=0)
    assert_allclose(curves.lt(band.ci_upper, axis=0).mean(axis=1), 0.75, atol=0.04)
    assert_allclose(result.summary()["mean"][:4], MODEL.problem.reported(result.point))


@every_kind
@pytest.mark.parametrize("plot", PLOTS)
def test_a_plot_draws_it_or_names_the_remedy(kind, plot):
    if kind is lb.RegularizationPath:
        with pytest.raises(TypeError, match=r"lb\.find_map\(path\.model"):
            plot(fitted(kind))
    else:
        assert plot(fitted(kind)).has_data()
    plt.close("all")
