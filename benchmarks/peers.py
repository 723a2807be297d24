"""The samplers that linbayes is measured against, each giving (seconds, worst bulk ESS)."""

import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
from arviz_stats.base import array_stats
from threadpoolctl import threadpool_limits

import linbayes as lb
from benchmarks.measure import multiple

# A run of nutpie that takes longer is stopped, and credited with 1,000 independent draws a chain.
PATIENCE = 100
ADAPTATIONS = "diag", "low_rank"


def worst_ess(draws):
    """The least bulk ESS, by ArviZ, in a mapping of arrays shaped (chain, draw, ...)."""
    names = [name for name in ("intercept", "w", "sigma", "nu", "tau") if name in draws]
    each = [array_stats.ess(np.asarray(draws[name]), chain_axis=0, draw_axis=1) for name in names]
    return float(min(np.min(ess) for ess in each))


def _repeated(run):
    """Run up to five seeds, as many as start within three seconds."""
    runs = []
    while len(runs) < 5 and sum(seconds for seconds, _ in runs) < 3:
        runs.append(run(seed=len(runs) + 1))
    return runs


def _median_rate(runs):
    return statistics.median(ess / seconds for seconds, ess in runs)


def rate(run):
    """ESS a second."""
    return _median_rate(_repeated(run))


class Rate(NamedTuple):
    """nutpie's ESS a second, which is only an upper bound if the run was `stopped`."""

    rate: float
    adaptation: str
    stopped: bool

    def lead(self, ours, target=None):
        return "≥ " * self.stopped + multiple(ours / self.rate, target)


def best_nutpie(runner, patience=PATIENCE, adaptations=ADAPTATIONS, **options):
    """Return the better of nutpie's two adaptations."""
    found = []
    for adaptation in adaptations:
        runs = _repeated(partial(runner, adaptation=adaptation, patience=patience, **options))
        found.append(Rate(_median_rate(runs), adaptation, runs[0][0] == patience))
    return max(found)


def _weights(prior, spread, width, wide):
    if isinstance(prior, lb.Flat):
        return pm.Flat("w", shape=width)
    if isinstance(prior, lb.WeaklyInformative):
        return pm.Normal("w", 0, 2.5 * spread, shape=width)
    tau = pm.HalfStudentT("tau", nu=3, sigma=spread)
    scale = tau * pm.HalfCauchy("local", 1, shape=width) if prior == lb.Horseshoe() else tau
    # Non-centred where the prior outweighs the data, as one would write it by hand.
    name, inner = ("z", 1.0) if wide else ("w", scale)
    if isinstance(prior, lb.Lasso):
        w = pm.Laplace(name, 0, inner, shape=width)
    elif isinstance(prior, lb.Ridge | lb.Horseshoe):
        w = pm.Normal(name, 0, inner, shape=width)
    else:
        w = pm.Flat(name, shape=width, initval=np.full(width, 0.1))
        pm.Potential("prior", -prior.loss(w / inner, pt).sum() - width * pt.log(inner))
    return pm.Deterministic("w", scale * w) if wide else w


def observe(likelihood, mu, y):
    """Add the noise and its scales to the PyMC model in context."""
    sigma = pm.HalfStudentT("sigma", nu=3, sigma=y.std())
    if isinstance(likelihood, lb.Gaussian):
        pm.Normal("y", mu, sigma, observed=y)
    elif isinstance(likelihood, lb.Laplace):
        pm.Laplace("y", mu, sigma, observed=y)
    elif isinstance(likelihood, lb.StudentT):
        nu = pm.Truncated("nu", pm.Gamma.dist(2, 0.1), lower=1)
        pm.StudentT("y", nu=nu, mu=mu, sigma=sigma, observed=y)
    else:
        pm.Potential("y", -likelihood.loss((y - mu) / sigma, pt).sum() - len(y) * pt.log(sigma))


def hand_written(X, y, likelihood, prior):
    """The same model in plain PyMC, on standardised columns."""
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    with pm.Model() as model:
        w = _weights(prior, y.std(), X.shape[1], X.shape[1] > len(X))
        # Nearly flat: nutpie refuses to start where a gradient is exactly 0, as Laplace's can be.
        mu = pm.Normal("intercept", y.mean(), 1000 * y.std()) + pt.dot(X, w)
        observe(likelihood, mu, y)
    return model


def nutpie_sampler(model, in_data_units=lambda draws: draws):
    """Compile, and return a run of nutpie with BLAS on one thread."""
    compiled = nutpie.compile_pymc_model(model)
    options = {"draws": 1000, "chains": 4, "cores": 2, "progress_bar": False, "save_warmup": False}

    def run(seed, patience=PATIENCE, **more):
        with threadpool_limits(1):
            started = time.perf_counter()
            sampler = nutpie.sample(compiled, seed=seed, blocking=False, **options | more)
            try:
                trace = sampler.wait(timeout=patience)
            except TimeoutError:
                sampler.cancel()
                return patience, 1000 * (options | more)["chains"]
            seconds = time.perf_counter() - started
        draws = {name: values.values for name, values in trace.posterior.data_vars.items()}
        return seconds, worst_ess(in_data_units(draws))

    return run


def nutpie_runner(X, y, likelihood, prior):
    def in_data_units(draws):
        shift = draws["w"] @ (X.mean(axis=0) / X.std(axis=0))
        return draws | {"intercept": draws["intercept"] - shift}

    return nutpie_sampler(hand_written(X, y, likelihood, prior), in_data_units)


def r_seconds(package, call, table, repeats=1):
    """Return the least time of a call in R on a table `d`, with R's start-up left out."""
    program = f'suppressMessages(library({package})); d <- read.csv("table.csv"); '
    program += f"cat(min(replicate({repeats}, system.time({call})[[3]])))"
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(Path(folder, "table.csv"))
        command = ["Rscript", "-e", program]
        return float(subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout)


_MCMCPACK = """
suppressMessages(library(MCMCpack))
d <- read.csv("data.csv")
started <- Sys.time()
chain <- function(k) {call}(y ~ ., d, burnin = 100, mcmc = 1000, seed = {seed} + k)
chains <- parallel::mclapply(1:4, chain, mc.cores = 2)
cat(as.numeric(Sys.time() - started, units = "secs"))
write.csv(do.call(rbind, chains), "draws.csv", row.names = FALSE)
"""


def mcmcpack_run(X, y, call, seed):
    """Four chains on two cores, with a short burn-in and R's start-up left out."""
    with tempfile.TemporaryDirectory() as folder:
        header = ",".join([*(f"x{j}" for j in range(X.shape[1])), "y"])
        table = np.column_stack([X, y])
        np.savetxt(Path(folder, "data.csv"), table, delimiter=",", header=header, comments="")
        command = ["Rscript", "-e", _MCMCPACK.format(call=call, seed=10 * seed)]
        done = subprocess.run(command, cwd=folder, capture_output=True, check=True)
        draws = np.loadtxt(Path(folder, "draws.csv"), delimiter=",", skiprows=1)
    return float(done.stdout), worst_ess({"w": draws.reshape(4, 1000, -1)})
