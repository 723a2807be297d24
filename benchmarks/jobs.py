"""The public calls and their nearest peers. Each group yields (call, peer, ours, theirs)."""

from functools import cached_property
from pathlib import Path

import arviz as az
import bambi as bmb
import cvxpy as cp
import formulaic
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import statsmodels.api as sm
import xarray as xr
from sklearn import linear_model as sk

import linbayes as lb
from benchmarks import peers
from linbayes.sklearn import BayesianRegressor, MAPRegressor


class Case:
    """One data set, with the fits that later calls start from."""

    def __init__(self, X, y, folder):
        self.X, self.y, self.folder, self.penalty = X, y, Path(folder), 0.05 * len(y)
        self.post = lb.sample(self.model(), seed=0)
        self.light, self.ols = self.post.to_arviz(), sm.OLS(y, sm.add_constant(X))

    def model(self, **options):
        return lb.Regression(self.X, self.y, **options)

    def lasso(self):
        return self.model(prior=lb.Lasso(), standardize=False)

    def fresh(self):
        """The posterior with nothing cached."""
        post = self.post
        return lb.Posterior(post.model, post.working, post.scale_draws, post.sampler, post.stats)

    @cached_property
    def tree(self):
        return self.post.to_arviz(log_likelihood=True, predictive=True, seed=0)

    def by_hand(self, likelihood, prior):
        return peers.hand_written(self.X, self.y, likelihood, prior)

    def nutpie(self):
        return peers.nutpie_runner(self.X, self.y, lb.Gaussian(), lb.WeaklyInformative())(seed=1)


def declaring(case):
    X, y = case.X, case.y
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, g=np.resize(list("abc"), len(y)))
    formula = "y ~ " + " + ".join(table.columns.drop("y"))
    yield "`Regression`", "statsmodels `OLS()`", case.model, lambda: sm.OLS(y, sm.add_constant(X))
    yield (
        "`from_formula`",
        "formulaic",
        lambda: lb.Regression.from_formula(formula, table),
        lambda: formulaic.model_matrix(formula, table),
    )
    yield (
        "`to_pymc`",
        "PyMC by hand",
        lambda: case.model().to_pymc(),
        lambda: case.by_hand(lb.Gaussian(), lb.WeaklyInformative()),
    )
    yield (
        "`to_pymc`, from a formula",
        "Bambi `build`",
        lambda: lb.Regression.from_formula(formula, table).to_pymc(),
        lambda: bmb.Model(formula, table).build(),
    )


def fitting(case):
    X, y, model = case.X, case.y, case.model

    def mode(likelihood=None):
        return lambda: lb.find_map(model(likelihood=likelihood, prior=lb.Flat()))

    def fit(estimator, **options):
        return lambda: estimator(**options).fit(X, y)

    yield "`sample`", "nutpie, compiling", lambda: lb.sample(model(), seed=0), case.nutpie
    yield "`find_map`", "`LinearRegression`", mode(), fit(sk.LinearRegression)
    yield (
        "`find_map`, lasso",
        "`Lasso`",
        lambda: lb.find_map(case.lasso(), penalty=case.penalty),
        fit(sk.Lasso, alpha=0.05, tol=1e-8),
    )
    yield (
        "`find_map`, Laplace",
        "statsmodels `QuantReg`",
        mode(lb.Laplace()),
        lambda: sm.QuantReg(y, sm.add_constant(X)).fit(),
    )
    yield "`find_map`, Huber", "`HuberRegressor`", mode(lb.Huber()), fit(sk.HuberRegressor)
    yield (
        "`find_map`, Student-t",
        "`pm.find_MAP`",
        mode(lb.StudentT()),
        lambda: pm.find_MAP(model=case.by_hand(lb.StudentT(), lb.Flat()), progressbar=False),
    )
    yield (
        "`regularization_path`, lasso, 5 folds",
        "`LassoCV`",
        lambda: lb.regularization_path(model(prior=lb.Lasso()), cv=5),
        fit(sk.LassoCV, cv=5),
    )
    yield (
        "`regularization_path`, ridge",
        "`RidgeCV`",
        lambda: lb.regularization_path(model(prior=lb.Ridge())),
        fit(sk.RidgeCV, alphas=np.geomspace(1e-3, 1e5, 100)),
    )
    yield (
        "`gaussian_posterior`",
        "`BayesianRidge`",
        lambda: lb.gaussian_posterior(model(prior=lb.Ridge())).cov,
        fit(sk.BayesianRidge),
    )
    for ours, theirs in (BayesianRegressor, sk.BayesianRidge), (MAPRegressor, sk.LinearRegression):
        name, peer = ours.__name__, f"`{theirs.__name__}`"
        yield f"`{name}.fit`", peer, fit(ours), fit(theirs)
        fitted = [estimator().fit(X, y) for estimator in (ours, theirs)]
        yield f"`{name}.predict`", peer, *(lambda each=each: each.predict(X) for each in fitted)


def results(case):
    X, y, post, fresh = case.X, case.y, case.post, case.fresh
    weights, intercept = post.draws["w"].reshape(4000, -1), post.draws["intercept"].ravel()
    estimate, exact = lb.find_map(post.model), lb.gaussian_posterior(post.model)
    linear = sk.LinearRegression().fit(X, y)
    ours, theirs = case.folder / "ours.nc", case.folder / "theirs.nc"

    def bands():
        mean = X @ weights.T + intercept
        noise = np.random.default_rng(0).standard_normal(mean.shape) * post.draws["sigma"].ravel()
        return [np.quantile(draws, [0.025, 0.975], axis=1) for draws in (mean, mean + noise)]

    yield (
        "`post.summary`",
        "`az.summary`",
        lambda: fresh().summary(),
        lambda: az.summary(case.light),
    )
    yield "`post.predict`", "NumPy quantiles", lambda: fresh().predict(X), bands
    tree = case.tree
    yield "`post.loo`", "`az.loo`", lambda: fresh().loo(), lambda: az.loo(tree, pointwise=True)
    yield (
        "`post.to_arviz`",
        "`az.from_dict`",
        post.to_arviz,
        lambda: az.from_dict({"posterior": post.draws, "observed_data": {"y": y}}),
    )
    yield (
        "`est.predict`",
        "`LinearRegression`",
        lambda: estimate.predict(X),
        lambda: linear.predict(X),
    )
    ols = case.ols.fit()
    yield "`exact.summary`", "statsmodels `summary`", exact.summary, ols.summary
    yield (
        "`exact.predict`",
        "statsmodels `get_prediction`",
        lambda: exact.predict(X),
        lambda: ols.get_prediction(case.ols.exog).summary_frame(),
    )
    yield (
        "`exact.loo`",
        "statsmodels `resid_press`",
        exact.loo,
        lambda: ols.get_influence().resid_press,
    )
    yield "`save`", "`to_netcdf`", lambda: post.save(ours), lambda: case.light.to_netcdf(theirs)
    yield "`load`", "`load_datatree`", lambda: lb.load(ours), lambda: xr.load_datatree(theirs)


def checking(case):
    X, y, post, checks = case.X, case.y, case.post, lb.comparisons
    lasso = case.lasso()
    estimate = lb.find_map(lasso, penalty=case.penalty)

    def in_cvxpy():
        b, w = cp.Variable(), cp.Variable(X.shape[1])
        objective = cp.sum_squares(y - b - X @ w) / 2 + case.penalty * cp.norm1(w)
        cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")

    yield "`check_map`", "cvxpy", lambda: checks.check_map(lasso, estimate), in_cvxpy
    yield (
        "`check_posterior`",
        "nutpie, compiling",
        lambda: checks.check_posterior(post.model, post),
        case.nutpie,
    )
    yield (
        "`check_calibration`, 200 fits",
        "one fit by nutpie, compiling",
        lambda: checks.check_calibration(post.model, seed=0, progressbar=False),
        case.nutpie,
    )
    yield (
        "`compare`",
        "`az.compare`",
        lambda: checks.compare({"a": case.fresh(), "b": case.fresh()}),
        lambda: az.compare({"a": case.tree, "b": case.tree}),
    )


def plotting(case):
    post, plots = case.post, lb.plots
    ols = sm.OLS(case.y, sm.add_constant(pd.DataFrame(case.X).add_prefix("x"))).fit()

    def drawn(plot, *arguments, **options):
        def draw():
            plot(*arguments, **options)
            plt.gcf().canvas.draw()
            plt.close("all")

        return draw

    yield (
        "`plots.coefficients`",
        "`az.plot_forest`",
        drawn(plots.coefficients, post),
        drawn(az.plot_forest, case.light, var_names=["w"], combined=True),
    )
    yield (
        "`plots.traces`",
        "`az.plot_trace`",
        drawn(plots.traces, post, ["intercept", "sigma"]),
        drawn(az.plot_trace, case.light, var_names=["intercept", "sigma"]),
    )
    yield (
        "`plots.predictive_check`",
        "`az.plot_ppc_dist`",
        drawn(plots.predictive_check, post),
        drawn(az.plot_ppc_dist, case.tree),
    )
    yield (
        "`plots.effect`",
        "statsmodels `plot_fit`",
        drawn(plots.effect, post, "x0"),
        drawn(sm.graphics.plot_fit, ols, "x0"),
    )


GROUPS = declaring, fitting, results, checking, plotting
