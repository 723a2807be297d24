"""Every public call beside its nearest peer, at three sizes, with our peak memory."""

import logging
import tempfile
import tracemalloc
import warnings
from pathlib import Path

import arviz as az
import cvxpy as cp
import formulaic
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import statsmodels.api as sm
import xarray as xr
from sklearn import linear_model as sk

import linbayes as lb
from benchmarks import peers
from benchmarks.measure import best_of, duration, multiple
from linbayes.sklearn import BayesianRegressor, MAPRegressor
from tests.catalogue import simulate

SIZES = [(50, 3), (1_500, 15), (15_000, 15)]


def drawn(plot):
    plot()
    plt.gcf().canvas.draw()
    plt.close("all")


def jobs(X, y, folder):
    """Yield each call's name, its peer's name, and a function for each."""
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, g=np.resize(list("abc"), len(y)))
    formula = "y ~ " + " + ".join(table.columns.drop("y"))

    def model(**options):
        return lb.Regression(X, y, **options)

    def mode(**options):
        return lb.find_map(model(prior=lb.Flat(), **options))

    post = lb.sample(model(), seed=0)
    tree, light = post.to_arviz(log_likelihood=True), post.to_arviz()
    weights, intercept = post.draws["w"].reshape(4000, -1), post.draws["intercept"].ravel()
    lasso = model(prior=lb.Lasso(), standardize=False)
    estimate = lb.find_map(lasso, penalty=0.05 * len(y))
    ours, theirs = Path(folder, "ours.nc"), Path(folder, "theirs.nc")

    def bands():
        mean = X @ weights.T + intercept
        noise = np.random.default_rng(0).standard_normal(mean.shape) * post.draws["sigma"].ravel()
        return [np.quantile(draws, [0.025, 0.975], axis=1) for draws in (mean, mean + noise)]

    def in_cvxpy():
        b, w = cp.Variable(), cp.Variable(X.shape[1])
        objective = cp.sum_squares(y - b - X @ w) / 2 + 0.05 * len(y) * cp.norm1(w)
        cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")

    def fresh():
        return lb.Posterior(post.model, post.working, post.scales, post.sampler, post.stats)

    def nutpie():
        return peers.nutpie_runner(X, y, lb.Gaussian(), lb.WeaklyInformative())(seed=1)

    yield "`Regression`", "statsmodels `OLS()`", model, lambda: sm.OLS(y, sm.add_constant(X))
    yield (
        "`from_formula`",
        "formulaic",
        lambda: lb.Regression.from_formula(formula, table),
        lambda: formulaic.model_matrix(formula, table),
    )
    yield "`sample`", "nutpie, compiling", lambda: lb.sample(model(), seed=0), nutpie
    yield "`find_map`", "`LinearRegression`", mode, lambda: sk.LinearRegression().fit(X, y)
    yield (
        "`find_map`, lasso",
        "`Lasso`",
        lambda: lb.find_map(model(prior=lb.Lasso(), standardize=False), penalty=0.05 * len(y)),
        lambda: sk.Lasso(alpha=0.05, tol=1e-8).fit(X, y),
    )
    yield (
        "`find_map`, Laplace",
        "statsmodels `QuantReg`",
        lambda: mode(likelihood=lb.Laplace()),
        lambda: sm.QuantReg(y, sm.add_constant(X)).fit(),
    )
    yield (
        "`find_map`, Huber",
        "`HuberRegressor`",
        lambda: mode(likelihood=lb.Huber()),
        lambda: sk.HuberRegressor().fit(X, y),
    )
    yield (
        "`regularization_path`, 5 folds",
        "`LassoCV`",
        lambda: lb.regularization_path(model(prior=lb.Lasso()), cv=5),
        lambda: sk.LassoCV(cv=5).fit(X, y),
    )
    yield (
        "`gaussian_posterior`",
        "`BayesianRidge`",
        lambda: lb.gaussian_posterior(model(prior=lb.Ridge())).cov,
        lambda: sk.BayesianRidge().fit(X, y),
    )
    yield "`summary`", "`az.summary`", lambda: fresh().summary(), lambda: az.summary(light)
    yield "`predict`", "NumPy quantiles", lambda: fresh().predict(X), bands
    yield "`loo`", "`az.loo`", lambda: fresh().loo(), lambda: az.loo(tree, pointwise=True)
    yield (
        "`to_arviz`",
        "`az.from_dict`",
        post.to_arviz,
        lambda: az.from_dict({"posterior": post.draws, "observed_data": {"y": y}}),
    )
    yield "`check_map`", "cvxpy", lambda: lb.comparisons.check_map(lasso, estimate), in_cvxpy
    yield (
        "`check_posterior`",
        "nutpie, compiling",
        lambda: lb.comparisons.check_posterior(post.model, post),
        nutpie,
    )
    yield (
        "`plots.coefficients`",
        "`az.plot_forest`",
        lambda: drawn(lambda: lb.plots.coefficients(post)),
        lambda: drawn(lambda: az.plot_forest(light, var_names=["w"], combined=True)),
    )
    yield "`save`", "`to_netcdf`", lambda: post.save(ours), lambda: light.to_netcdf(theirs)
    yield "`load`", "`load_datatree`", lambda: lb.load(ours), lambda: xr.load_datatree(theirs)
    yield (
        "`BayesianRegressor.fit`",
        "`BayesianRidge`",
        lambda: BayesianRegressor().fit(X, y),
        lambda: sk.BayesianRidge().fit(X, y),
    )
    yield (
        "`MAPRegressor.fit`",
        "`LinearRegression`",
        lambda: MAPRegressor().fit(X, y),
        lambda: sk.LinearRegression().fit(X, y),
    )


def seconds(function):
    """The best of as many calls, up to twenty, as take about half a second; at least one."""
    first = best_of(1, function)[0]
    return first if first > 2 else best_of(int(np.clip(0.5 / first, 1, 20)), function)[0]


def run():
    logging.disable(logging.WARNING)
    rows = {}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for size in SIZES:
            for call, peer, ours, theirs in jobs(*simulate(*size, seed=11, nu=4), folder):
                mine, row = seconds(ours), rows.setdefault(call, {"Call": call, "Peer": peer})
                ratio = multiple(seconds(theirs) / mine)
                row[f"{size[0]:,} × {size[1]}"] = f"{duration(mine)}, {ratio}"
                if size == SIZES[-1]:
                    tracemalloc.start()
                    ours()
                    row["Peak"] = f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB"
                    tracemalloc.stop()
    return rows.values()


def evidence():
    """From arrays to an evidence-tuned ridge posterior."""
    X, y = simulate(100_000, 20, seed=11)
    mine = seconds(lambda: lb.gaussian_posterior(lb.Regression(X, y, prior=lb.Ridge())).cov)
    theirs = seconds(lambda: sk.BayesianRidge().fit(X, y))
    yield {
        "Job": "`gaussian_posterior`, 100,000 × 20",
        "Ours": duration(mine),
        "`BayesianRidge`": duration(theirs),
        "Ratio": multiple(theirs / mine, 3),
    }
