"""Plots of fits made with ArviZ: intervals, predictive checks, traces and rankings."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import arviz_plots as azp
import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from linbayes.arguments import choice, count, probability
from linbayes.inference.posterior import Posterior
from linbayes.inference.results.result import listed_rows
from linbayes.models.design.terms import smooth_columns
from linbayes.models.regression import Regression
from linbayes.plots import canvas
from linbayes.plots.fits import chosen, column_sds, from_prior, is_prior, need_fit

_MOST_TERMS = 40
_MOST_TRACES = 12


def _need_draws(fit: object, plot: str) -> None:
    if not isinstance(fit, Posterior):
        raise TypeError(f"{plot} needs the draws of lb.sample(model), got {type(fit).__name__}.")


def _intervals(fit: Any, prob: float, per_sd: bool) -> pd.DataFrame:
    """Return each term's estimate, and the bounds of its wide and narrow interval."""
    point = need_fit("fits", fit, ", or a dict of fits by name")
    design, first = fit.model.data.design, fit.model.problem.first
    if not fit.has_intervals:
        values = np.tile(fit.model.problem.reported(point)[1:, None], 5)
    else:
        # The thick line stays inside the thin one, however low `prob` is.
        wide, narrow = (fit.summary(p, all=True) for p in (prob, min(0.5, prob / 1.9)))
        bounds = ["ci_lower", "ci_upper"]
        values = np.column_stack([wide["mean"], wide[bounds], narrow[bounds]])
        values = values[first : first + design.width]
    if per_sd:
        values *= column_sds(fit.model)[:, None]
    return pd.DataFrame(values, list(design.terms))


def _forest(ax: Axes, table: pd.DataFrame, heights: Any, color: str) -> None:
    values, coords = table.to_numpy(), {"term": np.arange(len(table))}
    point = xr.Dataset({"w": ("term", values[:, 0])}, coords)
    twig, trunk = (
        xr.Dataset({"w": (("term", "ci_bound"), part)}, coords | {"ci_bound": ["lower", "upper"]})
        for part in (values[:, 1:3], values[:, 3:])
    )
    canvas_parts = {"figure": np.array(ax.figure, object), "plot": np.array(ax, object)}
    on_ax = azp.PlotCollection(
        point,
        xr.DataTree(xr.Dataset(canvas_parts)),
        aes={"y": ["term"]},
        backend="matplotlib",
        y=list(heights),
    )
    azp.plot_forest(
        point.expand_dims(chain=[0], draw=[0]),
        combined=True,
        labels=[],
        plot_collection=on_ax,
        stats={"point_estimate": point, "twig": twig, "trunk": trunk},
        visuals={
            "twig": {"color": color, "width": 1.2},
            "trunk": {"color": color, "width": 3.2},
            "point_estimate": {"color": color, "zorder": 3, "size": 24},
            "ticklabels": False,
            "remove_axis": False,
        },
    )


def coefficients(
    fits: Any,
    terms: str | Sequence[str] | None = None,
    *,
    prob: float = 0.95,
    per_sd: bool = False,
    all: bool = False,
    sort: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Plot each weight's mean and credible interval, with the central 50% as a thick line.

    Parameters
    ----------
    fits : a fit, or a dict of fits by name
        Several are drawn side by side, and need not share all terms. A mode is a point alone.
    terms : names, optional
        By default all, or past 40 of them, the 40 whose effect on the response is largest.
    prob : float
        The probability of the equal-tailed intervals.
    per_sd : bool
        Multiply each weight by its column's sd, so that columns in different units compare.
    all : bool
        Include the weights of smooths.
    sort : bool
        Put the greatest weight at the top. With several fits, their mean counts.

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression(range(8), [0, 3, 4, 3, 0, -2, -4, -3], basis=lb.GaussianBasis(4))
    >>> ax = lb.plots.coefficients(lb.gaussian_posterior(model), per_sd=True)
    """
    named, prob = fits if isinstance(fits, Mapping) else {"": fits}, probability("prob", prob)
    tables = {name: _intervals(fit, prob, per_sd) for name, fit in named.items()}
    known = list(dict.fromkeys(term for table in tables.values() for term in table.index))
    if not known:
        raise ValueError("There are no weights to plot. Give a fit that has at least one term.")
    if terms is None and not all:
        designs = [fit.model.data.design for fit in named.values()]
        hidden = {term for each in designs for term in compress(each.terms, smooth_columns(each))}
        if not (known := [term for term in known if term not in hidden]):
            raise ValueError(
                "The only terms are smooths. Draw one by lb.plots.effect, or pass all=True for "
                "their weights."
            )
    shown, title = known if terms is None else chosen("terms", terms, known), None
    if terms is None and len(known) > _MOST_TERMS:
        sizes = pd.concat([_intervals(fit, prob, True)[0].abs() for fit in named.values()])
        largest = sizes.groupby(level=0).max()[known].nlargest(_MOST_TERMS).index
        shown = [term for term in known if term in largest]
        title = f"The {_MOST_TERMS} largest of {len(known):,} terms"
    choice("sort", sort, True, False)
    if sort:
        means = pd.concat([table[0] for table in tables.values()]).groupby(level=0).mean()
        shown = sorted(shown, key=lambda term: -means[term])

    ax = canvas.axes(ax, (6.4, 1.2 + len(shown) * (0.12 + 0.14 * len(tables))))
    ax.axvline(0, color="0.7", linewidth=0.8, zorder=0)
    entries = {}
    for i, (name, table) in enumerate(tables.items()):
        entries[name] = Line2D([], [], color=f"C{i}", marker="o", markerfacecolor="white")
        if present := [term for term in shown if term in table.index]:
            shift = 0.6 * (i - (len(tables) - 1) / 2) / len(tables)
            _forest(
                ax,
                table.loc[present],
                [-shown.index(term) - shift for term in present],
                f"C{i % 10}",
            )
    ax.set_yticks(-np.arange(len(shown)), list(map(canvas.plain, shown)))
    ax.set_ylim(0.4 - len(shown), 0.6)
    responses = ", ".join(dict.fromkeys(fit.model.data.design.response for fit in named.values()))
    unit = "sd" if per_sd else "unit"
    spans = any(fit.has_intervals for fit in named.values())
    note = f", with {100 * prob:g}% credible interval" * spans
    canvas.label(ax, f"Change in {responses} per {unit}{note}", title=title)
    if isinstance(fits, Mapping):
        canvas.legend(ax, entries, beside=canvas.letters_across(ax) >= 50)
    return ax


def predictive_check(
    post: Posterior | Regression,
    draws: int = 50,
    *,
    kind: str = "kde",
    seed: Any = 0,
    ax: Axes | None = None,
) -> Axes:
    """Plot the distribution of the response over those of `draws` data sets simulated from the fit.

    The axis spans the bulk of the response, however far outliers lie.

    Parameters
    ----------
    post : Posterior or Regression
        With its rows in memory. A model simulates from its priors, and the axis spans those too.
    draws : int
        How many data sets to simulate, using `seed`.
    kind : "kde" or "ecdf"
        The second suits a rounded response.

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression(range(8), [0.1, 2.1, 3.9, 6.2, 7.8, 10.1, 12.3, 13.9])
    >>> ax = lb.plots.predictive_check(lb.sample(model, seed=1), kind="ecdf")
    """
    post = from_prior(post) if isinstance(post, Regression) else post
    _need_draws(post, "predictive_check")
    choice("kind", kind, "kde", "ecdf")
    post.model.data.rows.whole("A predictive check")
    y = post.model.data.response
    simulated = post.predictive_draws(draws=count("draws", draws), seed=seed).to_numpy().T
    lower, upper = np.quantile(y, [0.1, 0.9])
    spread = (upper - lower) or np.ptp(np.quantile(simulated, [0.1, 0.9]))
    low, high = max(y.min(), lower - 2 * spread), min(y.max(), upper + 2 * spread)
    if is_prior(post):
        ends = np.quantile(simulated, [0.05, 0.95])
        low, high = min(low, ends[0]), max(high, ends[1])
        spread = (high - low) / 3
    # Far values would take up the grid of the density, so they wait outside the picture.
    samples = np.vstack([simulated, y]).clip(low - spread, high + spread)
    if kind == "kde":
        (grids, heights, _), style = array_stats.kde(samples), "default"
    else:
        (grids, heights), style = array_stats.ecdf(samples, pit=False), "steps-post"
    ax = canvas.axes(ax)
    others = ax.plot(grids[:-1].T, heights[:-1].T, color="C0", alpha=0.3, drawstyle=style)
    (own,) = ax.plot(grids[-1], heights[-1], color="black", drawstyle=style)
    ax.set_xlim(low - spread / 4, high + spread / 4)
    beyond = np.count_nonzero((y < low - spread / 4) | (y > high + spread / 4))
    observed = f"observed ({beyond:,} beyond the axis)" if beyond else "observed"
    canvas.legend(
        ax, {observed: own, "from the priors" if is_prior(post) else "simulated": others[0]}
    )
    height = "Density" if kind == "kde" else "Cumulative share"
    canvas.label(ax, post.model.data.design.response, height)
    return ax


def traces(post: Posterior, names: str | Sequence[str] | None = None) -> list[Axes]:
    """Plot each chain's draws in order on a new figure, with divergences marked.

    `names` are rows of `post.summary()`. By default all are shown, or past 12 of them, the 12 with
    the lowest ESS. It returns one axes for each.

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression(range(8), [0.1, 2.1, 3.9, 6.2, 7.8, 10.1, 12.3, 13.9])
    >>> panels = lb.plots.traces(lb.sample(model, seed=1), ["x0", "sigma"])
    """
    _need_draws(post, "traces")
    if names is None:
        rows = np.flatnonzero(listed_rows(post.ordinary, post.model))
        shown = np.sort(rows[np.argsort(post.diagnostics.ess_bulk[rows])[:_MOST_TRACES]]).tolist()
    else:
        shown = [post.labels.index(name) for name in chosen("names", names, post.labels)]
    tree, values = post.to_arviz(), post.stacked()
    variables = {str(i): (("chain", "draw"), values[..., i]) for i in shown}
    tree["posterior"] = xr.Dataset(
        variables, {dim: tree.posterior[dim] for dim in ("chain", "draw")}
    )
    columns = min(len(shown), 3)
    width, height = 0.2 + 3.3 * columns, 0.4 + 1.8 * -(-len(shown) // columns)
    # Margins that fit any tick label, since a layout engine would take longer than the plot.
    margins = {"left": 0.9 / width, "right": 1 - 0.2 / width, "wspace": 0.37}
    margins |= {"bottom": 0.55 / height, "top": 1 - 0.55 / height, "hspace": 0.7}
    zoom = rcParams["font.size"] / 10
    collection = azp.plot_trace(
        tree,
        backend="matplotlib",
        col_wrap=columns,
        figure_kwargs={"figsize": (width * zoom, height * zoom), "gridspec_kw": margins},
        visuals={"title": False, "trace": {"width": 0.5, "alpha": 0.7}},
    )
    panels: list[Axes] = [collection.get_target(str(i), {}) for i in shown]
    for i, panel in zip(shown, panels, strict=True):
        canvas.label(panel, title=post.labels[i])
    return panels


def comparison(table: pd.DataFrame) -> Axes:
    """Plot, on a new figure, each fit's ELPD against the best, ± the difference's standard error.

    `table` is the result of `linbayes.comparisons.compare`.

    Examples
    --------
    >>> import linbayes as lb
    >>> y = [9.2, 3.9, 1.1, 0.2, 0.8, 4.1, 8.9, 16.2, 24.8, 36.1]
    >>> models = {k: lb.Regression(range(10), y, basis=lb.Polynomial(k)) for k in (1, 2)}
    >>> fits = {k: lb.gaussian_posterior(model) for k, model in models.items()}
    >>> ax = lb.plots.comparison(lb.comparisons.compare(fits))
    """
    if not (isinstance(table, pd.DataFrame) and {"elpd_diff", "dse"} <= set(table.columns)):
        raise TypeError("table must be the result of lb.comparisons.compare({name: fit, ...}).")
    collection = azp.plot_compare(table.rename(index=canvas.plain), backend="matplotlib")
    ax: Axes = collection.viz["plot"].item()
    figure = collection.viz["figure"].item()
    figure.set(size_inches=(6.4, 1.3 + 0.4 * len(table)), layout_engine="constrained")
    ax.set_ylim(0.5, len(table) + 0.5)
    canvas.label(ax, "Difference in log predictive density, ± 1 standard error", title="")
    return ax
