"""Exact draws with group effects: the scales by independence Metropolis, and then all the rest."""

from functools import partial

import numpy as np
from scipy.special import softmax

from linbayes.inference.analytic.draws import PILOT, metropolis, steps_for
from linbayes.inference.analytic.groups.elimination import draw_each, empty_factors
from linbayes.inference.analytic.groups.marginal import GroupedMarginal
from linbayes.inference.analytic.groups.normal import split_effects
from linbayes.inference.analytic.proposal import Blend, Proposal
from linbayes.inference.diagnostics.rhat_ess import diagnose
from linbayes.models.regression import Regression
from linbayes.progress import progress
from linbayes.runtime import Array, thread_map

_PARTS = 8
_MANY_LINKS = 10_000
_GIBBS_WORK = 500
"""For each row, Gibbs sampling takes as long as this route does for so much of its dense size³."""


def _axes(hessian: Array) -> Array:
    """Return rows to propose along: the Hessian's axes if the peak is narrow or a ridge.

    Otherwise they are the coordinates, along which the long tails run.
    """
    curvatures, axes = np.linalg.eigh(hessian)
    inflation = hessian.diagonal() * (axes**2 @ (1 / np.maximum(curvatures, 1e-9)))
    turned = inflation.max(initial=0) > 2.5 or curvatures.min(initial=np.inf) > 25
    return np.asarray(axes.T if turned else np.eye(len(axes)))


def draw(
    model: Regression,
    shape: tuple[int, int],
    rng: np.random.Generator,
    threads: int | None,
) -> tuple[Array, dict[str, Array], tuple[Array, ...]] | None:
    """Return θ, the scales and the effects, chain × draw, or None if Gibbs must do it."""
    assert model.data.crossed is not None
    marginal = GroupedMarginal(model.problem, model.data.crossed)
    dense = np.count_nonzero(~marginal.is_largest) + model.problem.size
    if model.data.rows.in_memory and dense**3 > _GIBBS_WORK * max(model.problem.count, 4000):
        return None
    (chains, draws), system = shape, marginal.system
    energies = partial(marginal.energies, threads=threads)
    peak, hessian = marginal.peak(hyperpriors=True)
    axes = _axes(hessian)
    origin, free = np.zeros(len(peak)), np.ones(len(peak), bool)
    proposal = Proposal.through(
        lambda z: energies(peak + z @ axes), origin, free, axes @ hessian @ axes.T
    )
    if proposal is None:
        return None

    def propose(source: Proposal | Blend, size: int) -> tuple[Array, Array]:
        steps, densities = source.draw(size, rng)
        return steps, np.nan_to_num(-energies(peak + steps @ axes) - densities, nan=-np.inf)

    pilot, pilot_weights = propose(proposal, PILOT)
    # With many levels each step is dear, so more repeated scales are put up with.
    repeats = 0.3 if system.dense.size + system.links.size > _MANY_LINKS else 0.15
    source: Proposal | Blend = proposal
    if steps_for(softmax(pilot_weights), repeats) > 1:
        source = Blend(proposal, pilot, softmax(pilot_weights))
        pilot, pilot_weights = propose(source, 3 * PILOT)
    steps = steps_for(shares := softmax(pilot_weights), repeats)

    def walk(start: int, steps: int) -> Array:
        pool, weights = propose(source, 1 + draws * steps)
        pool[0], weights[0] = pilot[start], pilot_weights[start]
        states = metropolis(weights, rng.standard_exponential(draws * steps))
        bar.update(draws * steps)
        return np.asarray(peak + pool[states[steps - 1 :: steps]] @ axes)

    rest = np.empty((*shape, len(system.gram)))
    largest = np.empty(shape + marginal.groupings[0].shape)
    with progress("Sampling", chains * draws * (steps + 1), " steps") as bar:
        # The pilot can miss a tail in which the chains stick.
        for more in 3 * steps, 9 * steps, 0:
            points = np.array([walk(k, steps) for k in rng.choice(len(pilot), chains, p=shares)])
            if (
                not more
                or draws < 100
                or not (diagnose(points).ess_tail < chains * draws / 4).any()
            ):
                break
            steps = more
            bar.restart(f"Sampling, thinned by {steps}", chains * draws * (steps + 1))
        flat = points.reshape(chains * draws, -1)
        sigmas, precisions, roots = marginal.arguments_at(flat)
        outputs = rest.reshape(len(flat), -1), largest.reshape(len(flat), *largest.shape[2:])

        def complete(part: tuple[int, np.random.Generator]) -> None:
            some = slice(part[0] * len(flat) // _PARTS, (part[0] + 1) * len(flat) // _PARTS)
            scales = sigmas[some], precisions[some], roots[some]
            draw_each(system, *scales, empty_factors(system), part[1], *(x[some] for x in outputs))
            bar.update(some.stop - some.start)

        thread_map(complete, enumerate(rng.spawn(_PARTS)), threads)
    theta, effects = split_effects(marginal, rest, largest)
    return theta, {name: x.reshape(shape) for name, x in marginal.scales(flat).items()}, effects
