"""Leave-one-out densities of draws: PSIS, and a refit for each row on which that fails."""

from typing import Any

import numpy as np
from scipy import optimize, special

from linbayes.exceptions import ConvergenceWarning, DataWarning, warn
from linbayes.inference.diagnostics.alerts import convergence_faults
from linbayes.inference.results import scores
from linbayes.inference.results.draws import Draws
from linbayes.inference.results.prediction import regression
from linbayes.inference.sampling.routes import draw_exactly, has_fast_route
from linbayes.models.data.rows import Batch
from linbayes.models.regression import Regression
from linbayes.progress import progress

_MOST_REFITS, _MOST_WORK = 50, 20_000_000
_LEAST_OVERLAP = 3.0
"""Two sets of draws can be bridged if about so many of each lie among the other's."""


def refitted(post: Draws, model: Regression, seed: Any) -> Draws:
    """Draw from another model as often as a posterior did, and warn if that has not converged."""
    chains, draws, _ = post.working.shape
    found = draw_exactly(model, draws, chains, seed)
    if (message := convergence_faults(found)) and not convergence_faults(post):
        warn(f"In a refit without some rows: {message}", ConvergenceWarning)
    return found


def _held_out_density(post: Draws, others: Draws, row: Batch) -> float:
    """Return log p(row | the others), the ratio of the two posteriors' normalisers.

    An outlier's density rests on the few draws of `others` with the largest σ. Bridge sampling
    (Meng and Wong 1996) adds the whole fit's draws, which are plentiful there.
    """
    within, without = (scores.log_likelihood(each, row)[0] for each in (post, others))

    def imbalance(log_ratio: float) -> float:
        return float(
            special.expit(without - log_ratio).sum() - special.expit(log_ratio - within).sum()
        )

    ends = np.append(within, without)
    found = optimize.bisect(imbalance, ends.min() - 1, ends.max() + 1, xtol=1e-6, maxiter=2000)
    if special.expit(without - found).sum() > _LEAST_OVERLAP:
        return float(found)
    sigma = others.noise()[0]
    if not (post.model.likelihood.quadratic and np.ptp(sigma)):
        return float(scores.log_densities(others, row)[0])
    # So far out only σ's upper tail counts. It is an inverse gamma's, which makes y Student's t.
    dof = 1 + 0.5 / np.log(sigma).var()
    mu = regression(others.flat, row.joined, effects=others.flat_effects)[0]
    scale = np.sqrt(
        (np.mean(sigma**2) / row.precisions + mu.var()) / np.mean(sigma**2) / np.mean(sigma**-2)
    )
    return float(scores.t_log_density(row.y - mu.mean(), scale, dof)[0])


def _budget(post: Draws) -> int:
    """Return how many rows may be refitted."""
    problem = post.model.problem
    work = problem.count * (problem.size + sum(terms for _, terms in problem.design.shapes))
    most = _MOST_WORK // (work * post.stats.get("thinning", 1))
    return int(np.clip(most, 1, _MOST_REFITS)) if has_fast_route(post.model) else 1


def loo(post: Draws, refit: bool) -> Any:
    """Return the result of `Posterior.loo`."""
    from linbayes.inference.results.elpd import LOO

    model, (elpd, within, k) = post.model, scores.importance_sampled(post)
    good_k, done = min(1 - 1 / np.log10(len(post.flat)), 0.7), np.zeros(len(k), bool)
    bad, remedy = np.flatnonzero(k > good_k), "Leave out refit=False to refit them."
    if refit and len(bad) > _budget(post):
        remedy = f"That is more than the {_budget(post)} that may be refitted. Use kfold()."
    elif refit:
        batch = model.data.rows.whole("Leave-one-out cross-validation")
        with progress("Refitting", len(bad), "row") as bar:
            for row in bad:
                try:
                    others = refitted(post, model.without(row), row)
                    elpd[row] = _held_out_density(post, others, batch.take([row]))
                    k[row], done[row] = 0, True
                except ValueError as error:
                    remedy = f"The model cannot be fitted without each of them. {error}"
                bar.update()
    if left := np.count_nonzero(k > good_k):
        warn(
            f"Pareto k is above {good_k:.2f} for {left} of {len(k):,} rows (the worst is row "
            f"{model.data.observations[k.argmax()]}), so the LOO estimate is unreliable, and "
            f"probably too high. {remedy}",
            DataWarning,
        )
    known = {"n_samples": len(post.flat), "warning": bool(left), "good_k": good_k}
    return LOO.of(
        model.data, elpd, p=float((within - elpd).sum()), pareto_k=k, refitted=done, **known
    )
