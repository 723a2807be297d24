"""Jobs that need a process of their own: start-up, and the peak memory of large fits."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import best_of, duration, figure, multiple
from tests.catalogue import diabetes

READ = """
import pandas as pd
table = pd.read_csv("diabetes.csv")
formula = "y ~ " + " + ".join(table.columns[:-1])
"""
OURS = """
import linbayes as lb
print(lb.sample(lb.Regression.from_formula(formula, table, likelihood=lb.StudentT())).summary())
"""
BAMBI = """
import arviz as az, bambi as bmb
print(az.summary(bmb.Model(formula, table, family="t").fit(chains=4, cores=2)))
"""
TIMED = """
import time
import numpy as np
import linbayes as lb

def chunks(rows, nu=None):
    for k in range(rows // 100_000):
        rng = np.random.default_rng(k)
        X = rng.standard_normal((100_000, 20))
        noise = rng.standard_t(nu, len(X)) if nu else rng.standard_normal(len(X))
        yield X, X[:, :10].sum(axis=1) + noise

def posterior(rows, nu=None, **options):
    model = lb.Regression.from_chunks(lambda: chunks(rows, nu), **options)
    return lb.sample(model, seed=0).diagnostics.ess_bulk.min()

{prepare}
started = time.perf_counter()
value = {job}
# getrusage would report the parent's peak, if that is higher.
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1e3
print(time.perf_counter() - started, peak, value)
"""


def python(code, **options):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, check=True, text=True, **options).stdout


def startup():
    X, y = diabetes()
    with tempfile.TemporaryDirectory() as folder:
        X.assign(y=y).to_csv(Path(folder, "diabetes.csv"), index=False)
        caches = {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        options = {"cwd": folder, "env": os.environ | caches}
        for job, repeats, target in (
            ("Whole script, first run ever", 1, 1),
            ("Whole script", 3, 3),
        ):
            ours, theirs = (
                best_of(repeats, lambda code=code: python(READ + code, **options))[0]
                for code in (OURS, BAMBI)
            )
            ratio = multiple(theirs / ours, target)
            yield {"Job": job, "Ours": duration(ours), "Bambi": duration(theirs), "Ratio": ratio}
    timed = "import time; t = time.perf_counter(); import {}; print(time.perf_counter() - t)"
    ours, theirs = (float(python(timed.format(name))) for name in ("linbayes", "bambi"))
    ratio = multiple(theirs / ours)
    yield {"Job": "`import`", "Ours": duration(ours), "Bambi": duration(theirs), "Ratio": ratio}


def large():
    def row(title, job, prepare="", baseline=None):
        seconds, peak, ess = map(float, python(TIMED.format(job=job, prepare=prepare)).split())
        note = f"ESS {figure(ess)}" if ess else ""
        if baseline:
            least = float(python(TIMED.format(job=baseline, prepare="")).split()[0])
            note += f"; {seconds / least:.2f} times making the chunks and their `X.T @ X`"
        return {"Job": title, "Time": duration(seconds), "Peak": f"{peak:,.0f} MB", "Note": note}

    for rows in (10**7, 10**8):
        job = "posterior({}, prior=lb.Lasso())"
        baseline = f"sum(X.T @ X for X, _ in chunks({rows})).trace()"
        yield row(f"Gaussian × Lasso, {rows:,} × 20", job.format(rows), job.format(10**5), baseline)
    for rows in (10**6, 10**7):
        job = "posterior({}, 3, likelihood=lb.StudentT())"
        yield row(f"StudentT, {rows:,} × 20", job.format(rows), job.format(10**5))
    arrays = "rng = np.random.default_rng(0); X = rng.standard_normal({}); y = X[:, 0] + rng.standard_t(3, len(X))"  # noqa: E501
    job = "0 * lb.gaussian_posterior(lb.Regression(X, y)).predict(X).size"
    yield row("`gaussian_posterior` and `predict`, 200 × 20,000", job, arrays.format((200, 20_000)))
    fitted = arrays + "; post = lb.sample(lb.Regression(X[:100_000], y[:100_000]), seed=0)"
    yield row("`post.loo()`, 100,000 × 20", "0 * post.loo().elpd", fitted.format((10**5, 20)))
    job = "0 * post.predict(X).size"
    yield row("`post.predict`, 1,000,000 × 20", job, fitted.format((10**6, 20)))
