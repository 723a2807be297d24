"""Every public call beside its nearest peer, at three sizes, with our peak memory."""

import logging
import tempfile
import tracemalloc
import warnings

import numpy as np
from sklearn import linear_model as sk

import linbayes as lb
from benchmarks.jobs import GROUPS, Case
from benchmarks.measure import best_of, duration, multiple
from tests.catalogue import simulate

SIZES = [(50, 3), (1_500, 15), (15_000, 15)]


def jobs(X, y, folder):
    case = Case(X, y, folder)
    for group in GROUPS:
        yield from group(case)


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
