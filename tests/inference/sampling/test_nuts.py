import numpy as np
import pytest

import linbayes as lb
from linbayes.comparisons import check_posterior
from linbayes.inference.sampling.nuts import sample_nuts
from tests.catalogue import diabetes, simulate, stackloss

pytestmark = pytest.mark.slow


def assert_agrees_without_divergences(model):

    nuts = sample_nuts(model, seed=0, threads=1)
    assert not nuts.stats["diverging"].any()
    fast = lb.sample(model, seed=1, threads=1)
    report = check_posterior(model, fast, reference=lb.Posterior.of(nuts))
    assert report.passed, report


@pytest.mark.parametrize(
    "prior", [lb.Flat(), lb.WeaklyInformative(), lb.Ridge(), lb.Lasso()], ids=repr
)
@pytest.mark.parametrize("likelihood", [lb.Gaussian(), lb.Laplace(), lb.StudentT()], ids=repr)
@pytest.mark.parametrize("data", [diabetes, stackloss])
@pytest.mark.one_case_in(5)
def test_the_fast_route_and_nuts_agree(data, likelihood, prior):
    assert_agrees_without_divergences(lb.Regression(*data(), likelihood=likelihood, prior=prior))


def test_a_median_between_two_rows_leaves_nutpie_a_gradient():
    y = np.array([-4.0, -3, -2, -1, 1, 2, 3, 4])
    model = lb.Regression(np.arange(8.0) % 2, y, likelihood=lb.Laplace(), prior=lb.Flat()).to_pymc()
    (intercept,) = [v for v in model.free_RVs if v.name == "intercept"]
    assert 0 < abs(model.compile_dlogp([intercept])(model.initial_point())[0]) < 1e-6


def weak():
    return simulate(100, 10)[0], np.random.default_rng(1).normal(size=100)


def wide():
    return simulate(15, 30)


def outlier():
    X, y = simulate(40, 3)
    y[3] = 1e6
    return X, y


def years():
    x = np.linspace(1990, 2020, 40)
    return x, (x - 2003) ** 2 + np.random.default_rng(0).normal(size=40)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (diabetes, {"prior": lb.Horseshoe()}),
        (stackloss, {"likelihood": lb.Quantile(0.7), "prior": lb.Bridge(1.5)}),
        (weak, {"likelihood": lb.Huber(), "prior": lb.Horseshoe()}),
        (wide, {"likelihood": lb.Huber(), "prior": lb.ElasticNet()}),
        (wide, {"intercept": lb.Normal(0, 1), "weights": np.arange(1.0, 16)}),
        (outlier, {"likelihood": lb.StudentT(), "prior": lb.Ridge()}),
        (years, {"basis": lb.Polynomial(5)}),
    ],
    ids=lambda value: getattr(value, "__name__", None) or " ".join(value),
)
@pytest.mark.one_case_in(2)
def test_hard_shapes_and_the_other_densities(data, options):
    assert_agrees_without_divergences(lb.Regression(*data(), **options))


def test_the_default_check_runs_nuts_against_the_closed_form():
    report = check_posterior(lb.Regression(*stackloss(), prior=lb.Ridge()), seed=0)
    assert report.passed, report
    assert report.title == "Posterior by nuts against the closed form"


def test_a_seed_gives_the_same_draws_on_any_number_of_threads():
    model = lb.Regression(*stackloss())
    one, two = (sample_nuts(model, 50, 2, 7, threads) for threads in (1, 2))
    assert np.array_equal(one.stacked(), two.stacked())
    assert one.stats["energy"].shape == (2, 50)
