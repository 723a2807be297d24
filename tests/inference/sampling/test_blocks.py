"""Draws for several blocks: against the closed form, integration, NUTS and calibration."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import linbayes as lb
from linbayes.inference.analytic import independence
from linbayes.inference.analytic.scales.multiscale import Multiscale
from linbayes.inference.sampling import driver, markov
from linbayes.inference.sampling.importance import surrogate
from tests.catalogue import LIKELIHOODS, simulate

SMOOTHS = "y ~ x0 + s(x1, k=6) + s(x2, k=5)"
MIXED = {"x0": lb.Normal(0.5, 0.3), "x1": lb.WeaklyInformative(), ("x2", "x3"): lb.Ridge()}


def declare(rows, columns, formula="y ~ .", **options):
    X, y = simulate(rows, columns, nu=4)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y + np.sin(2 * X[:, 1]))
    return lb.Regression.from_formula(formula, table, **options)


@pytest.fixture(params=["marginal", "gibbs"])
def route(request, monkeypatch):
    """Take each route even where the other would be faster."""
    monkeypatch.setattr(independence, "_MOST_STEPS", 99 if request.param == "marginal" else 0)
    return request.param


@pytest.mark.parametrize("shape", [(40, 6), (8, 14)])
@pytest.mark.parametrize("intercept", [True, lb.Normal(0, 0.5)], ids=str)
def test_fixed_scales_give_the_closed_form(shape, intercept, route):
    prior = {"x0": lb.Flat(), "x1": lb.Normal(1, 0.2), ...: lb.Ridge(scale=0.5)}
    model = declare(*shape, likelihood=lb.Gaussian(scale=1), prior=prior, intercept=intercept)
    report = lb.comparisons.check_posterior(model, lb.sample(model, seed=0), seed=1)
    assert report.passed and f"{route} against the closed form" in report.title


@pytest.mark.parametrize(
    ("shape", "route"),
    [((30, 8), "marginal"), ((30, 8), "gibbs"), ((9, 14), "gibbs")],
    indirect=["route"],
)
@pytest.mark.slow
def test_free_scales_match_integration(shape, route):
    model = declare(
        *shape, prior={"x0": lb.Flat(), ("x1", "x2", "x3"): lb.Ridge(), ...: lb.Ridge()}
    )
    post, evidence = lb.sample(model, 4000, seed=0), Multiscale(model.problem)
    assert post.sampler == route
    axis = np.arange(-7, 3.5, 0.4)
    grid = np.stack(np.meshgrid(np.arange(-6, 2.5, 0.17), axis, axis), axis=-1).reshape(-1, 3)
    grid = grid[grid[:, 0] > -1] if shape[0] > shape[1] else grid[grid[:, 0] // 0.17 % 2 == 0]
    hyper = stats.t.logpdf(np.exp(grid), 3, scale=model.assumptions.sigma.scale) + grid
    mass = np.exp(hyper.sum(axis=1) - [evidence.at(logs).value for logs in grid])
    for scale, name in zip(np.exp(grid.T), model.assumptions.free, strict=True):
        row = post.summary().loc[name]
        assert abs(row["mean"] - np.average(scale, weights=mass)) < 4 * row.sd / row.ess_bulk**0.5


@pytest.mark.parametrize("prior", [lb.Lasso(), lb.Horseshoe(), lb.Bridge(3)], ids=repr)
@pytest.mark.slow
def test_the_pymc_model_simulates_each_block_from_its_prior(prior):
    stated = {"x0": lb.Normal(5, 0.1), "x1": lb.Ridge(scale=2), ...: prior}
    pymc_model = declare(30, 4, "y ~ x0 + x1 + x2 + s(x3)", prior=stated).to_pymc()
    w, y = pm.draw([pymc_model["w"], pymc_model["y"]], 2000, random_seed=0)
    assert stats.kstest(w[:, 0], stats.norm(5, 0.1).cdf).pvalue > 1e-3
    assert stats.kstest(w[:, 1], stats.norm(0, 2).cdf).pvalue > 1e-3
    assert np.isfinite(y).all() and not pymc_model.potentials


NUTS = [
    *((noise, 80, 6, "y ~ .", MIXED | {...: lb.Lasso()}) for noise in LIKELIHOODS[:3]),
    *((noise, 150, 3, SMOOTHS, None) for noise in LIKELIHOODS),
    (lb.Gaussian(), 15, 20, "y ~ .", {"x0": lb.Flat(), "x1": lb.Lasso(), ...: lb.Horseshoe()}),
    (lb.StudentT(), 3000, 3, SMOOTHS, {"x0": lb.Bridge(3)}),
    (lb.Laplace(), 60, 3, "y ~ x0 + Spline(x1, 8)", lb.Lasso()),
]


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "rows", "columns", "formula", "prior"), NUTS, ids=str)
@pytest.mark.one_case_in(3)
def test_draws_agree_with_nuts_which_does_not_diverge(noise, rows, columns, formula, prior):
    model = declare(rows, columns, formula, likelihood=noise, prior=prior)
    nuts = lb.sample(model, seed=1, sampler="nuts", progressbar=False, intervals="model")
    report = lb.comparisons.check_posterior(model, reference=nuts, seed=0)
    assert report.passed and not nuts.stats["diverging"].any(), report


ROUTES = [
    ("marginal", lb.Gaussian(), 60, 3, SMOOTHS, None),
    ("gibbs", lb.Gaussian(), 30, 3, SMOOTHS, {"x0": lb.Lasso()}),
    ("gibbs", lb.StudentT(), 9, 12, "y ~ .", MIXED | {...: lb.Horseshoe()}),
    ("split-hmc", lb.Laplace(), 140, 3, SMOOTHS, {"x0": lb.Lasso()}),
    ("importance-resampling", lb.StudentT(), 3000, 3, SMOOTHS, None),
]


@pytest.mark.slow
@pytest.mark.parametrize("bug", [False, True])
@pytest.mark.parametrize(("route", "noise", "rows", "columns", "formula", "prior"), ROUTES, ids=str)
def test_each_route_is_calibrated_unless_a_block_has_the_wrong_hyperprior(
    route, noise, rows, columns, formula, prior, bug, monkeypatch, dependent
):
    used, converge, build = set(), driver._converge, markov.build_target
    monkeypatch.setattr(driver, "_converge", lambda *a: used.add(a[1].name) or converge(*a))

    def build_with_an_extra_jacobian(*arguments, **options):
        target = build(*arguments, **options)
        target.forms[-1, 0] += 1.5
        return target

    def reduce(problem, laws, of=independence._Reduction.of):
        used.add("marginal")
        reduction = of(problem, laws)
        reduction.system.forms[-1, 0] += 1.5 * bug
        return reduction

    monkeypatch.setattr(independence._Reduction, "of", reduce)
    for module in (markov, surrogate) if bug and route != "marginal" else ():
        monkeypatch.setattr(module, "build_target", build_with_an_extra_jacobian)
    model = declare(rows, columns, formula, likelihood=noise, prior=prior)
    report = lb.comparisons.check_calibration(model, 100 if bug else 200, seed=0, progressbar=False)
    assert report.passed != bug and route in used, report
