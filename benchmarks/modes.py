"""Modes and paths beside the specialists, from arrays to answer, at the same accuracy.

R's `quantreg` and `glmnet` are timed inside R, without its
start-up or the loading of the data. The excess is our objective over the peer's, relatively.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

import linbayes as lb
from benchmarks.measure import best_of, duration, multiple
from tests.catalogue import simulate

R_PROGRAM = """
suppressMessages(library({package}))
read <- function(name, count) readBin(name, "double", count)
X <- matrix(read("X", {rows} * {columns}), {rows}); y <- read("y", {rows})
extra <- read("extra", 1000)
set.seed(0)
best <- Inf
for (i in 1:{repeats}) {{
    gc(); start <- Sys.time(); answer <- suppressWarnings({call})
    best <- min(best, as.numeric(Sys.time() - start, units = "secs"))
}}
writeBin(c(best, as.vector({extract})), "answer")
"""


def in_r(package, call, extract, X, y, extra, repeats):
    """Return the least time of a call in R, and the numbers extracted from its answer."""
    sizes = {"rows": len(X), "columns": X.shape[1], "repeats": repeats}
    program = R_PROGRAM.format(package=package, call=call, extract=extract, **sizes)
    with tempfile.TemporaryDirectory() as folder:
        for name, array in {"X": X.T, "y": y, "extra": extra}.items():
            np.ascontiguousarray(array, float).tofile(Path(folder, name))
        Path(folder, "peer.R").write_text(program)
        subprocess.run(["Rscript", "peer.R"], cwd=folder, check=True)
        answer = np.fromfile(Path(folder, "answer"))
    return float(answer[0]), answer[1:]


def row(job, ours, peer, theirs, target, our_objective, their_objective):
    excess = np.max((np.asarray(our_objective) - their_objective) / their_objective)
    return {
        "Job": job,
        "Ours": duration(ours),
        "Peer": f"{peer}, {duration(theirs)}",
        "Ratio": multiple(theirs / ours, target),
        "Excess": f"{excess:+.0e}",
    }


def quantile_jobs(rows):
    X, y = simulate(rows, 20, nu=3)
    for q, likelihood in ((0.5, lb.Laplace()), (0.9, lb.Quantile(0.9))):

        def fit(likelihood=likelihood):
            return lb.find_map(lb.Regression(X, y, likelihood=likelihood, prior=lb.Flat()))

        def objective(intercept, w, q=q):
            r = y - intercept - X @ w
            return r @ (q - (r < 0))

        ours, estimate = best_of(4, fit)
        call = 'rq.fit(cbind(1, X), y, tau = extra[1], method = "pfn")'
        theirs, w = in_r("quantreg", call, "answer$coefficients", X, y, [q], 3)
        reached = objective(estimate.intercept, estimate.coef.to_numpy()), objective(w[0], w[1:])
        yield row(f"{likelihood!r}, {rows:,} × 20", ours, "quantreg pfn", theirs, 2, *reached)


def huber_job():
    from sklearn.linear_model import HuberRegressor

    X, y = simulate(100_000, 20, nu=3)
    ours, _ = best_of(
        4, lambda: lb.find_map(lb.Regression(X, y, likelihood=lb.Huber(), prior=lb.Flat()))
    )
    theirs, peer = best_of(3, lambda: HuberRegressor(epsilon=1.345, alpha=0).fit(X, y))
    # The two estimate the scale differently, so accuracy is compared at the peer's.
    noise = lb.Huber(scale=float(peer.scale_))
    same = lb.find_map(lb.Regression(X, y, likelihood=noise, prior=lb.Flat()))
    reached = same.objective, noise.loss((y - peer.predict(X)) / peer.scale_).sum()
    return row("Huber(), 100,000 × 20", ours, "HuberRegressor", theirs, 4, *reached)


def path_job(rows, columns, target):
    X, y = simulate(rows, columns)
    ours, path = best_of(4, lambda: lb.regularization_path(lb.Regression(X, y, prior=lb.Lasso())))
    sd, alphas = X.std(axis=0), path.penalties / rows

    def objective(coefs):
        r = y - coefs @ X.T
        r -= r.mean(axis=1, keepdims=True)
        return (r * r).sum(axis=1) / 2 + path.penalties * (np.abs(coefs) @ sd)

    call = "glmnet(X, y, lambda = extra, thresh = 1e-10)"
    theirs, w = in_r("glmnet", call, "as.matrix(answer$beta)", X, y, alphas, 3)
    peer, coefs = "glmnet", w.reshape(-1, columns)
    if columns > rows:
        from celer import celer_path

        def celer():
            standard = np.asfortranarray((X - X.mean(axis=0)) / sd)
            return celer_path(standard, y - y.mean(), "lasso", alphas=alphas, tol=1e-6)[1].T / sd

        seconds, found = best_of(1, celer)
        peer = f"glmnet (celer: {seconds:.2g} s)"
        if seconds < theirs:
            peer, theirs, coefs = f"celer (glmnet: {theirs:.2g} s)", seconds, found
    reached = objective(path.coefs.to_numpy()), objective(coefs)
    return row(f"Lasso path of 100, {rows:,} × {columns:,}", ours, peer, theirs, target, *reached)


def penalised_jobs():
    import cvxpy as cp

    X, y = simulate(5_000, 50, nu=3)
    losses = {
        lb.Laplace(): cp.norm1,
        lb.Quantile(0.9): lambda r: cp.norm1(r) / 2 + 0.4 * cp.sum(r),
        lb.Huber(scale=1): lambda r: cp.sum(cp.huber(r, 1.345)) / 2,
    }
    for likelihood, loss in losses.items():

        def fit(likelihood=likelihood):
            model = lb.Regression(X, y, likelihood=likelihood, prior=lb.Lasso(), standardize=False)
            return lb.find_map(model, penalty=50)

        def peer(loss=loss):
            intercept, w = cp.Variable(), cp.Variable(50)
            objective = loss(y - intercept - X @ w) + 50 * cp.norm1(w)
            cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")
            return objective.value

        (ours, estimate), (theirs, value) = best_of(4, fit), best_of(2, peer)
        job = f"{likelihood!r} × Lasso(), 5,000 × 50"
        yield row(job, ours, "cvxpy with Clarabel", theirs, 20, estimate.objective, value)


def run():
    """Time every job."""
    return [
        *quantile_jobs(100_000),
        *quantile_jobs(1_000_000),
        huber_job(),
        path_job(50_000, 200, 2),
        path_job(500, 5_000, 1),
        *penalised_jobs(),
    ]
