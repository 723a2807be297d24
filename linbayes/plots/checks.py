"""Pictures of the reports that checks return."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import stats

from linbayes.comparisons.report import Report
from linbayes.plots.canvas import axes, label, legend, plain
from linbayes.plots.fits import chosen

_MOST_VARIABLES = 8


def _choose(report: Report, variables: Any, badness: Any) -> list[int]:
    """Return the positions of the named variables or, by default, of the worst few."""
    names = list(report.table.index)
    if variables is None:
        return sorted(np.argsort(-np.asarray(badness))[:_MOST_VARIABLES].tolist())
    return [names.index(name) for name in chosen("variables", variables, names)]


def _require(report: Report, array: str, source: str) -> None:
    if not isinstance(report, Report) or array not in report.arrays:
        raise TypeError(f"report must be a completed check from lb.comparisons.{source}.")


def calibration(
    report: Report, variables: str | Sequence[str] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw how far the distribution of each variable's ranks is from uniform.

    A hump means that the posterior is too high, a dip that it is too low, and a rise and then a
    fall that it is too narrow. Uniform ranks stay within the band at 99% of the points.

    Parameters
    ----------
    report : Report
        From `check_calibration`.
    variables : name or names, optional
        By default the eight whose ranks are least uniform.
    ax : Axes, optional

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression(range(8), [0.1, 2.1, 3.9, 6.2, 7.8, 10.1, 12.3, 13.9])
    >>> ax = lb.plots.calibration(lb.comparisons.check_calibration(model, 20, seed=1))
    """
    _require(report, "ranks", "check_calibration")
    shown = _choose(report, variables, -report.table["p_value"])
    ranks, levels = report.arrays["ranks"], np.linspace(0, 1, 101)
    lower, upper = np.array(stats.binom.interval(0.99, len(ranks), levels)) / len(ranks) - levels
    ax = axes(ax, (7.2, 4.2))
    entries: dict[str, Any] = {}
    entries["99% band"] = ax.fill_between(levels, lower, upper, color="0.9", linewidth=0)
    for column in shown:
        excess = np.mean(ranks[:, column] <= levels[:, None], axis=1) - levels
        (entries[report.table.index[column]],) = ax.plot(levels, excess, linewidth=1.2)
    ax.set_xlim(0, 1)
    label(ax, "rank of the true value", "ECDF minus uniform", f"{report.title}: {report.status}")
    legend(ax, entries, beside=True)
    return ax


def posterior_check(
    report: Report, variables: str | Sequence[str] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw the reference's marginal densities over histograms of the draws.

    One variable is shown in its own units. Several are stacked, each in the reference's standard
    deviations from its mean.

    Parameters
    ----------
    report : Report
        From `check_posterior`. The closed form is a curve, and another sampler is an outline.
    variables : name or names, optional
        By default the eight that differ most.
    ax : Axes, optional

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression(range(8), [0.1, 2.1, 3.9, 6.2, 7.8, 10.1, 12.3, 13.9])
    >>> report = lb.comparisons.check_posterior(model, lb.sample(model, seed=1), seed=2)
    >>> ax = lb.plots.posterior_check(report)
    """
    _require(report, "draws", "check_posterior")
    table, arrays = report.table, report.arrays
    shown = _choose(report, variables, table.filter(regex="^(z|error)_").abs().max(axis=1))
    alone = len(shown) == 1
    ax = axes(ax, (7.2, 4.2 if alone else 1.4 + 0.6 * len(shown)))
    entries: dict[str, Any] = {}
    for row, column in enumerate(shown):
        mean, sd = (0, 1) if alone else table[["reference_mean", "reference_sd"]].iloc[column]
        draws = (arrays["draws"][..., column].ravel() - mean) / sd
        heights, edges = _histogram(draws)
        if "density" in arrays:
            x, curve = (arrays["values"][column] - mean) / sd, arrays["density"][column] * sd
        else:
            steps, span = _histogram((arrays["reference"][..., column].ravel() - mean) / sd)
            x, curve = span.repeat(2)[1:-1], steps.repeat(2)
        unit = 1 if alone else 0.9 / max(heights.max(), curve.max())
        entries["draws"] = ax.stairs(unit * heights - row, edges, baseline=-row, fill=True)
        entries["draws"].set(color="C0", alpha=0.45, linewidth=0)
        name = "closed form" if "density" in arrays else "reference"
        (entries[name],) = ax.plot(x, unit * curve - row, color="C3", linewidth=1.2)
    title = f"{report.title}: {report.status}"
    if alone:
        label(ax, table.index[shown[0]], "density", title)
    else:
        ax.set_yticks(-np.arange(len(shown)), [plain(table.index[column]) for column in shown])
        label(ax, "standard deviations from the reference's mean", title=title)
    legend(ax, entries, beside=True)
    return ax


def _histogram(values: Any) -> tuple[Any, Any]:
    """Return the density in equal bins over all but the far tails, and the bins' edges."""
    counts, edges = np.histogram(values, 40, tuple(np.quantile(values, [0.002, 0.998])))
    return counts / len(values) / np.diff(edges), edges
