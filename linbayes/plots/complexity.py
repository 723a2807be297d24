"""Plots for choosing a model's complexity: shrinkage, evidence and learning curves."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator

from linbayes.inference.analytic.posterior import GaussianPosterior, gaussian_posterior
from linbayes.inference.learning import named
from linbayes.models.regression import Regression
from linbayes.plots.canvas import axes, label, legend, plain


def shrinkage(results: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the share of least squares that each principal direction keeps, dⱼ²/(dⱼ² + λ).

    Parameters
    ----------
    results : GaussianPosterior or PrincipalComponents, or a list or a dict of them

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression(range(8), [0, 3, 4, 3, 0, -2, -4, -3], basis=lb.GaussianBasis(4))
    >>> ax = lb.plots.shrinkage([lb.gaussian_posterior(model), lb.principal_components(model)])
    """
    by_name = named(results)
    if not all(hasattr(result, "shrinkage") for result in by_name.values()):
        raise TypeError("results must come from lb.gaussian_posterior or lb.principal_components.")
    ax, entries = axes(ax), {}
    for name, result in by_name.items():
        factors = result.shrinkage
        style = "o-" if len(factors) <= 50 else "-"
        (entries[name],) = ax.plot(factors.index, factors.to_numpy(), style, markersize=4)
    if len(entries) > 1:
        legend(ax, entries)
    ax.set_ylim(-0.04, 1.04)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    label(ax, "principal direction", "share of least squares kept")
    return ax


def evidence(results: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the log evidence against the number of terms, and mark the greatest.

    Parameters
    ----------
    results : list or dict of GaussianPosterior or Regression
        Of the same response. A dict's keys replace the number of terms.

    Examples
    --------
    >>> import linbayes as lb
    >>> y = [9.2, 3.9, 1.1, 0.2, 0.8, 4.1, 8.9, 16.2, 24.8, 36.1]
    >>> models = {k: lb.Regression(range(10), y, basis=lb.Polynomial(k)) for k in (1, 2, 3)}
    >>> ax = lb.plots.evidence(models)
    """
    by_name = named(results)
    for result in by_name.values():
        if not isinstance(result, GaussianPosterior | Regression):
            raise TypeError(
                f"results must be models or come from lb.gaussian_posterior, got "
                f"{type(result).__name__}. For another kind of fit, pass its .model."
            )
    fits = [
        r if isinstance(r, GaussianPosterior) else gaussian_posterior(r) for r in by_name.values()
    ]
    _refuse_incomparable(fits)
    keys = list(by_name) if isinstance(results, dict) else [len(fit.model.terms) for fit in fits]
    values = np.array([fit.log_evidence for fit in fits])
    ax = axes(ax)
    numeric = np.asarray(keys).dtype.kind in "iuf" and np.ndim(keys) == 1
    x = np.array(keys) if numeric else np.arange(len(keys))
    order, best = np.argsort(x, kind="stable"), values.argmax()
    ax.plot(x[order], values[order], "o-" if numeric else "o")
    ax.plot(x[best], values[best], "o", color="C3", markersize=12, fillstyle="none")
    if not numeric:
        ax.set_xticks(x, list(map(plain, keys)))
    elif x.dtype.kind != "f":
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    label(ax, "model" if isinstance(results, dict) else "number of terms", "log evidence")
    return ax


def _refuse_incomparable(fits: list[GaussianPosterior]) -> None:
    models = [fit.model for fit in fits]
    flat = {model.assumptions.intercept is True for model in models}
    if len(flat) > 1 or not all(model.assumptions.all_priors("proper") for model in models):
        raise ValueError(
            "A flat density leaves the evidence an arbitrary factor, so it cannot compare Flat() "
            "weights, or a flat intercept with another kind. Use a proper prior such as "
            "lb.Ridge(), and the same intercept throughout."
        )
    summaries = [model.data.summary for model in models]
    facts = np.array([[s.count, s.plain.mean[-1], s.plain.sd[-1]] for s in summaries])
    if not np.allclose(facts, facts[0], rtol=1e-9, atol=1e-9 * min(facts[0, 2], 1)):
        raise ValueError(
            "The models have different rows or responses, so their evidence cannot be compared. "
            "Declare them on the same data."
        )


def learning_curves(
    table: pd.DataFrame, *, noise: float | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the table of `lb.learning_curve`: test error, solid, and training error, dashed.

    Parameters
    ----------
    noise : float, optional
        The true σ, whose square is drawn as the noise floor.

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression(range(8), [0.1, 2.1, 3.9, 6.2, 7.8, 10.1, 12.3, 13.9])
    >>> ax = lb.plots.learning_curves(lb.learning_curve(model, [4, 6], seed=0))
    """
    if "test_error" not in getattr(table, "columns", ()):
        raise TypeError(f"table must come from lb.learning_curve, got {type(table).__name__}.")
    ax, entries = axes(ax), {}
    for name, part in table.groupby("model", sort=False):
        (line,) = ax.plot(part["size"], part["test_error"], "o-", markersize=3)
        ax.plot(part["size"], part["train_error"], "--", color=line.get_color())
        entries[name] = line
    entries["test"] = Line2D([], [], color="0.3", marker="o", markersize=3)
    entries["training"] = Line2D([], [], color="0.3", linestyle="--")
    if noise is not None:
        entries["noise floor"] = ax.axhline(noise**2, color="black", linewidth=0.8, linestyle=":")
    ax.set(xscale="log", yscale="log")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    # The smallest fits interpolate or explode by orders of magnitude, which would flatten the rest.
    settled = table.loc[table["size"] == table["size"].max(), "test_error"]
    if settled.min() > 0:
        low, high = ax.get_ylim()
        ax.set_ylim(max(low, settled.min() / 30), min(high, settled.max() * 100))
    legend(ax, entries)
    label(ax, "training rows", "mean squared error")
    return ax
