"""Smooths beside mgcv and NUTS: their speed, their error and their coverage."""

import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import linbayes as lb
from benchmarks import peers
from benchmarks.measure import best_of, duration, figure, multiple
from benchmarks.processes import TIMED, python
from tests.cases.additive import FORMULA, NOISES, additive, quantile_coverage

MGCV = """
suppressMessages(library(mgcv))
formula <- y ~ s(x0, k = 20) + s(x1, k = 20) + s(x2, k = 20) + s(x3, k = 20)
cells <- matrix(readBin("tables", "double", 1e8), ncol = 5, byrow = TRUE)
whole <- setNames(data.frame(cells), c("x0", "x1", "x2", "x3", "y"))
tables <- split(whole, (seq_len(nrow(whole)) - 1) %/% {rows})
writeBin(unlist(lapply(tables, function(d) {{ {body} }}), use.names = FALSE), "answer")
"""
GAM, BAM = 'gam(formula, data = d, method = "REML")', "bam(formula, data = d, discrete = TRUE)"


def in_mgcv(tables, body):
    """Return the numbers that some R code gives for each table `d`, end to end."""
    with tempfile.TemporaryDirectory() as folder:
        np.ascontiguousarray(pd.concat(tables)).tofile(Path(folder, "tables"))
        Path(folder, "peer.R").write_text(MGCV.format(rows=len(tables[0]), body=body))
        subprocess.run(["Rscript", "peer.R"], cwd=folder, check=True)
        return np.fromfile(Path(folder, "answer"))


def mgcv_seconds(table, call, repeats):
    return in_mgcv([table], f"min(replicate({repeats}, system.time({call})[[3]]))")[0]


def declare(table, likelihood=None):
    return lb.Regression.from_formula(FORMULA, table, likelihood=likelihood)


def hand_written(model):
    """The same model in plain PyMC, on our columns, with the rough weights non-centred."""
    phi, y, *_ = model.data.rows.whole("A benchmark")
    phi = phi.reshape(len(y), 4, -1)
    with pm.Model() as written:
        tau = pm.HalfStudentT("tau", nu=3, sigma=y.std(), shape=4)
        rough = pm.Deterministic("w", (tau[:, None] * pm.Normal("z", shape=(4, 18))).ravel())
        mu = pm.Normal("intercept", y.mean(), 1000 * y.std()) + phi[..., 1:].reshape(-1, 72) @ rough
        mu += phi[..., 0] @ pm.Normal("linear", 0, 2.5 * y.std(), shape=4)
        peers.observe(model.likelihood, mu, y)
    return written


def our_run(table, likelihood, seed):
    seconds, post = best_of(
        1, lambda: lb.sample(declare(table, likelihood), seed=seed, progressbar=False)
    )
    return seconds, peers.worst_ess({"w": post.stacked()})


def row(job, ours, peer, theirs, ratio, target):
    return {"Job": job, "Ours": ours, "Peer": f"{peer}, {theirs}", "Ratio": multiple(ratio, target)}


def against_nutpie(job, ours, best, target):
    cells = row(job, figure(ours), f"nutpie `{best.adaptation}`", figure(best.rate), 1, target)
    return cells | {"Ratio": best.lead(ours, target)}


def run():
    table = additive(10_000)[0]
    for job, method, name, call, target in (
        ("Posterior", partial(lb.sample, seed=1), "`gam`", GAM, 3),
        ("Closed form", lb.gaussian_posterior, "`bam(discrete=TRUE)`", BAM, 2),
    ):
        ours, theirs = (
            best_of(5, lambda f=method: f(declare(table)))[0],
            mgcv_seconds(table, call, 3),
        )
        yield row(
            f"{job}, 10,000 rows", duration(ours), name, duration(theirs), theirs / ours, target
        )
    fit = "0 * lb.sample(lb.Regression.from_formula(FORMULA, {}), seed=1).point[0]"
    prepare = "from tests.cases.additive import *; table = additive(10**6)[0]; " + fit.format(
        "table[:999]"
    )
    ours, peak, _ = map(
        float, python(TIMED.format(prepare=prepare, job=fit.format("table"))).split()
    )
    theirs = mgcv_seconds(additive(10**6)[0], BAM, 1)
    figures = f"{duration(ours)}, {peak:,.0f} MB", "`bam(discrete=TRUE)`", duration(theirs)
    yield row("Posterior, 1,000,000 rows", *figures, theirs / ours, 2)
    for likelihood, nu, target in (lb.Gaussian(), None, 30), (lb.StudentT(), 4, 10):
        for rows in 400, 10_000:
            table = additive(rows, nu=nu)[0]
            our_run(table, likelihood, 0)  # loads the compiled code
            ours = peers.rate(partial(our_run, table, likelihood))
            runner = peers.nutpie_sampler(hand_written(declare(table, likelihood)))
            job = f"ESS/s, {type(likelihood).__name__}, {rows:,} rows"
            yield against_nutpie(job, ours, peers.best_nutpie(runner), target)


def accuracy():
    predict = f"p <- predict({GAM}, se.fit = TRUE); c(p$fit, p$se.fit)"
    for rows, sd in (200, 2.0), (400, 2.0), (400, 6.0), (2000, 2.0):
        tables, means = zip(*(additive(rows, seed, sd) for seed in range(100)), strict=True)
        fitted, se = in_mgcv(tables, predict).reshape(100, 2, rows).transpose(1, 0, 2)
        theirs = np.sqrt(np.mean((fitted - means) ** 2))
        cells = {"Rows, noise sd": f"{rows:,}, {sd:g}"}
        cells["`gam`"] = f"{theirs:.3f}, {np.mean(np.abs(fitted - means) < 1.96 * se):.1%}"
        for name, method in (
            ("`sample`", partial(lb.sample, seed=0)),
            ("Closed form", lb.gaussian_posterior),
        ):
            bands = np.array([method(declare(table)).predict() for table in tables])
            error = np.sqrt(np.mean((bands[..., 0] - means) ** 2))
            covered = np.mean((bands[..., 1] < means) & (means < bands[..., 2]))
            cells[name] = f"{error / theirs - 1:+.1%}, {covered:.1%}"
        yield cells


def quantiles():
    for noise in NOISES:
        for rows in 300, 2000:
            with warnings.catch_warnings(action="ignore", category=lb.DataWarning):
                found = {q: quantile_coverage(q, noise, rows, 100) for q in (0.1, 0.5, 0.9)}
            yield {"Noise": noise, "Rows": f"{rows:,}"} | {
                f"q = {q}": f"{x:.1%}" for q, x in found.items()
            }
