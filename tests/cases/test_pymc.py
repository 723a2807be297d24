"""What PyMC and ArviZ expect of a model and of its draws."""

import os
import subprocess
import sys

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest

import linbayes as lb

pytestmark = pytest.mark.filterwarnings("ignore:Numba will use object mode")

SHUFFLED = np.random.default_rng(0).permutation(30)
INDEXES = {"shuffled": SHUFFLED, "text": [f"row {i}" for i in SHUFFLED], "repeated": SHUFFLED // 2}


@pytest.fixture
def interpreted():
    """Evaluate graphs in Python, since compiling them would take far longer."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def table(rows=30, index=None):
    """A line whose slope is hundreds of standard errors from zero."""
    rng = np.random.default_rng(1)
    x = rng.normal(5, 1, rows)
    columns = {"x": x, "y": 100 + 40 * x + rng.normal(size=rows), "w": rng.uniform(1, 2, rows)}
    return pd.DataFrame(columns, index)


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_pymc_labels_the_rows_as_to_arviz_does(interpreted, index):
    model = lb.Regression.from_formula("y ~ x", table(index=index))
    post = lb.sample(model, draws=200, seed=0)
    own = post.to_arviz(log_likelihood=True, predictive=True, seed=0)
    trace = post.to_arviz(predictive=True, seed=0)
    pm.compute_log_likelihood(trace, model=model.to_pymc(), progressbar=False)
    assert trace["log_likelihood"]["obs"].equals(trace["observed_data"]["obs"])
    assert az.loo_pit(trace)["y"].to_numpy() == pytest.approx(az.loo_pit(own)["y"].to_numpy())


@pytest.mark.parametrize("order", [("X", "weights"), ("weights", "X")])
@pytest.mark.parametrize(("rows", "labels"), [(4, None), (30, None), (2, ["a", "b"])])
@pytest.mark.filterwarnings("ignore::pymc.exceptions.ShapeWarning")
def test_new_rows_need_no_labels_and_do_not_take_the_old_ones(interpreted, order, rows, labels):
    model = lb.Regression.from_formula("y ~ x", table(index=SHUFFLED), weights="w")
    trace, new = lb.sample(model, draws=200, seed=0).to_arviz(), np.arange(float(rows))
    values = {"X": new[:, None], "weights": 1 + new}
    with model.to_pymc() as pymc_model:
        assert list(pymc_model.coords["obs"]) == list(SHUFFLED)
        pm.set_data({name: values[name] for name in order}, coords=labels and {"obs": labels})
        found = pm.sample_posterior_predictive(
            trace, var_names=["mu", "y"], predictions=True, progressbar=False
        )["predictions"]
    assert list(found["obs"].to_numpy()) == (labels or list(range(rows)))
    expected = trace["posterior"]["intercept"].mean() + trace["posterior"]["w"].mean() * new[-1]
    assert found["mu"][..., -1].mean().item() == pytest.approx(expected.item())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prior": lb.Flat(), "intercept": lb.Normal(0, 1000)},
        {"prior": lb.Lasso(), "likelihood": lb.StudentT()},
        {"prior": lb.Bridge(0.5), "likelihood": lb.Huber(scale=lb.HalfNormal(50))},
        {"prior": lb.Horseshoe(), "likelihood": lb.Laplace()},
    ],
    ids=repr,
)
def test_the_model_starts_within_the_posterior_even_after_do(interpreted, options):
    model = lb.Regression.from_formula("y ~ x", table(200), **options)
    draws, base = lb.sample(model, seed=0).draws, model.to_pymc()
    for pymc_model in base, pm.do(base, {"mu": base["intercept"] + base["X"] @ base["w"]}):
        variables = pymc_model.replace_rvs_by_values([pymc_model[name] for name in draws])
        natural = pymc_model.compile_fn(variables, inputs=pymc_model.value_vars)
        for name, start in zip(draws, natural(pymc_model.initial_point()), strict=True):
            assert abs(start - draws[name].mean()) < 4 * draws[name].std(), name


def test_the_start_is_off_the_cusp_of_a_weight_that_the_data_say_nothing_about(interpreted):
    X, y = np.c_[[1.0, -1, 1, -1], [1.0, 1, -1, -1]], [2.0, -2, 2, -2]
    noise = lb.Gaussian(scale=1)
    pymc_model = lb.Regression(X, y, likelihood=noise, prior=lb.Bridge(0.5)).to_pymc()
    assert np.isfinite(pymc_model.compile_dlogp()(pymc_model.initial_point())).all()


@pytest.mark.slow
def test_advi_finds_the_posterior():
    model = lb.Regression.from_formula("y ~ x", table(200))
    # ADVI's own spread starts wide, and takes more than the default steps to narrow for σ.
    approximation = pm.fit(30_000, model=model.to_pymc(), random_seed=0, progressbar=False)
    found = approximation.sample(1000, random_seed=0)["posterior"]
    for name, draws in lb.sample(model, seed=0).draws.items():
        assert abs(found[name].mean() - draws.mean()) < draws.std() / 2, name


@pytest.mark.slow
def test_arviz_finds_the_tree_depth_of_nuts():
    model = lb.Regression.from_formula("y ~ x", table(index=INDEXES["text"]))
    trace = lb.sample(model, sampler="nuts", seed=0, progressbar=False).to_arviz()
    _, found = az.diagnose(trace, show_diagnostics=False, return_diagnostics=True)
    assert found["treedepth"]["n_max"] == 0
    assert {"tree_depth", "lp"} <= set(trace["sample_stats"])


def test_single_precision_is_refused_with_a_remedy():
    model = lb.Regression.from_formula("y ~ x", table())
    with pytensor.config.change_flags(floatX="float32"), pytest.raises(ValueError, match="float64"):
        model.to_pymc()


@pytest.mark.slow
def test_nuts_ignores_single_precision():
    script = """
import linbayes as lb
model = lb.Regression(range(9), [1, 3, 2, 5, 4, 7, 6, 9, 9], prior=lb.Flat())
slope = lb.sample(model, sampler="nuts", seed=0, progressbar=False).summary().iloc[1]
print(slope["mean"], slope["sd"] / slope["ess_bulk"] ** 0.5)
"""
    environment = os.environ | {"PYTENSOR_FLAGS": "floatX=float32"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment)
    mean, error = map(float, output.split())
    assert abs(mean - np.polyfit(range(9), [1, 3, 2, 5, 4, 7, 6, 9, 9], 1)[0]) < 4 * error
