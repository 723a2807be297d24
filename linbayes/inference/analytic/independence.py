"""Exact draws for Gaussian noise with several flat or normal blocks.

The scales come from their marginal by independence Metropolis; the coefficients are then normal.
The proposal is a product of one density for each log scale, traced through the marginal's peak.
Where the scales depend too much on each other for that, the Markov chains take over.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from linbayes.inference.analytic.draws import PILOT, steps_for
from linbayes.inference.analytic.proposal import Proposal
from linbayes.inference.analytic.scales.multiscale import Multiscale
from linbayes.inference.analytic.spectrum import singular_vectors
from linbayes.jit import linalg
from linbayes.models.families.hyperpriors import Hyperprior, log_scale_kernel
from linbayes.models.problem import Problem
from linbayes.runtime import Array, compilable, compiled, thread_map

_MOST_STEPS = 8
_LARGEST_SQUARES = 1e10
"""The misfit is a difference from this sum of squares, and must keep six decimal places."""


class _System(NamedTuple):
    """The rows, with the largest block eliminated by its singular values.

    Let B be the other columns and then the response. `gram` is of what that block leaves of B, and
    `shares` is B on its singular vectors. `owners` has the position among the log scales of each
    other column's τ, or −1 if it is flat, and `largest` that of the block's own.
    """

    gram: Array
    shares: Array
    squares: Array
    prior_gram: Array
    owners: Any
    largest: int
    powers: Array
    forms: Array


@compilable
def _energy(system: _System, logs: Array, root: Array) -> float:
    """Return the negative log marginal, or NaN if it is inaccurate. `root` gets B's factor."""
    last, noise, total = len(root) - 1, np.exp(-2 * logs[0]), 0.0
    for i in range(last + 1):
        for j in range(last + 1):
            root[i, j] = noise * system.gram[i, j] + system.prior_gram[i, j]
    scaled, ratio = np.empty(system.shares.shape), np.exp(2 * logs[system.largest]) * noise
    for k in range(len(scaled)):
        inflation = 1 + ratio * system.squares[k]
        total, factor = total + np.log(inflation) / 2, np.sqrt(noise / inflation)
        for j in range(last + 1):
            scaled[k, j] = factor * system.shares[k, j]
    if len(scaled):
        linalg.add_gram(root, scaled, False)
    precisions = np.exp(-2 * logs)
    for j in range(last):
        if system.owners[j] >= 0:
            root[j, j] += precisions[system.owners[j]]
    root[last, last] += 1  # so that a perfect fit still has a pivot
    if root[last, last] > _LARGEST_SQUARES or not linalg.cholesky(root):
        return np.nan
    for j in range(last):
        total += np.log(root[j, j])
    for k in range(logs.size):
        total += system.powers[k] * logs[k] - log_scale_kernel(logs[k], system.forms[k])
    return float(total + root[last, last] ** 2 / 2)


@compiled
def _energies(system: _System, points: Array) -> Array:
    found, root = np.empty(len(points)), np.empty(system.gram.shape)
    for i in range(len(points)):
        found[i] = _energy(system, points[i], root)
    return found


@compiled
def _chain(system: _System, points: Array, bars: Array, log_proposals: Array, theta: Array) -> Any:
    """Start at the first point and propose the others in turn; return the state at each draw.

    `bars` are exponential variates. `theta` holds normal ones, and gets the other columns' draws.
    A state of −1 reports a proposal whose density could not be computed.
    """
    root, spare = np.empty(system.gram.shape), np.empty(system.gram.shape)
    states, steps, last = (
        np.empty(len(theta), np.int64),
        (len(points) - 1) // len(theta),
        len(root) - 1,
    )
    state, current, factor = 0, np.inf, np.empty((last, last))
    for i in range(len(points)):
        proposed = _energy(system, points[i], spare) + log_proposals[i]
        if np.isnan(proposed) and log_proposals[i] > log_proposals[state] - 20:
            states[:] = -1
            break
        if proposed - bars[i] < current:
            state, current, root, spare = i, proposed, spare, root
        if i and i % steps == 0:
            draw, states[i // steps - 1] = theta[i // steps - 1], state
            for j in range(last):
                draw[j] += root[j, last]
                for k in range(j, last):
                    factor[j, k] = root[j, k]
            linalg.solve(factor, draw, True)
    return states


@dataclass(frozen=True, eq=False)
class _Reduction:
    """The `system`, and what maps its draws back to θ."""

    problem: Problem
    system: _System
    others: Any
    axes: Array
    sds: Array

    @classmethod
    def of(cls, problem: Problem, laws: list[Any]) -> _Reduction:
        (rows, target), owners, sds = (
            problem.reduced,
            np.full(problem.size, -1),
            np.ones(problem.size),
        )
        proper = [(block, span) for block, span in problem.blocks if block.prior.proper]
        for k, (block, span) in enumerate(proper, 1):
            owners[span], sds[span] = k, block.prior.normal_sd
        powers = np.append(problem.count, np.bincount(owners + 1, minlength=len(laws) + 1)[2:])
        # The intercept's normal prior ties all the columns together, so then none is eliminated.
        largest = 0 if problem.prior_rows else 1 + int(powers[1:].argmax())
        others, powers[largest] = owners != largest, problem.count * (not largest)

        def augmented(matrix: Array, side: Array) -> Array:
            return np.column_stack([(matrix * sds)[:, others], side])

        rest, own = augmented(rows, target), (rows * sds)[:, ~others]
        left, values, axes = singular_vectors(own, min(own.shape))
        shares, prior_rows = left.T @ rest, problem.prior_rows.below(rows[:0])
        rest, prior = rest - left @ shares, augmented(prior_rows, problem.prior_rows.means)
        forms = np.array([law.form if isinstance(law, Hyperprior) else np.zeros(6) for law in laws])
        known = owners[others], largest, powers.astype(float), forms
        system = _System(rest.T @ rest, shares, values**2, prior.T @ prior, *known)
        return cls(problem, system, others, axes, sds)

    def complete(self, others: Array, logs: Array, rng: np.random.Generator) -> Array:
        """Return θ, given the other columns' entries, by drawing the largest block."""
        system, theta = self.system, np.empty((len(others), self.problem.size))
        sigma, tau = np.exp(logs[:, :1]), np.exp(logs[:, [system.largest]])
        inverse = 1 / (system.squares + (sigma / tau) ** 2)
        residuals = system.shares[:, -1] - others @ system.shares[:, :-1].T
        noise = rng.standard_normal((len(others), self.axes.shape[1]))
        # Directions that no row sees keep the prior's own draw.
        unseen = tau * (len(self.axes) < self.axes.shape[1])
        seen = noise @ self.axes.T * (sigma * np.sqrt(inverse) - unseen)
        seen += np.sqrt(system.squares) * inverse * residuals
        theta[:, self.others] = others
        theta[:, ~self.others] = seen @ self.axes + unseen * noise
        return theta * self.sds


def draw(
    problem: Problem, draws: int, chains: int, rng: np.random.Generator, threads: int | None
) -> tuple[Array, dict[str, Array]] | None:
    """Return θ as (chain, draw, size) and each free scale as (chain, draw), or None if unsuited."""
    assumed, evidence = problem.assumptions, Multiscale(problem)
    proper = [block for block in assumed.blocks if block.prior.proper]
    names = ["sigma", *(block.name for block in proper)]
    laws: list[Any] = [assumed.sigma, *(block.tau for block in proper)]
    if (
        problem.size - max(len(block.scaling) for block in proper) * (not problem.prior_rows)
        > 2 * problem.count + 100
    ):
        return None  # the Markov chains have a form for wide data
    learned = evidence.maximise(assumed.sigma, hyperpriors=True)
    peak = np.log([learned.get(name, law) for name, law in zip(names, laws, strict=True)])
    free = np.isin(names, list(learned))
    reduction = _Reduction.of(problem, laws)
    system = reduction.system
    hessian = evidence.derivatives(peak, system.forms.T)[1][free][:, free]
    if (proposal := Proposal.through(partial(_energies, system), peak, free, hessian)) is None:
        return None
    pilot, log_proposals = proposal.draw(PILOT, rng)
    weights = np.nan_to_num(-_energies(system, pilot) - log_proposals, nan=-np.inf)
    shares = np.exp(weights - weights.max())
    if (steps := steps_for(shares / shares.sum())) > _MOST_STEPS:
        return None

    def run(rng: np.random.Generator) -> Array | None:
        points, densities = proposal.draw(1 + draws * steps, rng)
        start = rng.choice(PILOT, p=shares / shares.sum())
        points[0], densities[0] = pilot[start], log_proposals[start]
        others = rng.standard_normal((draws, len(system.owners)))
        states = _chain(system, points, rng.standard_exponential(len(points)), densities, others)
        logs = points[states]
        return None if states[0] < 0 else np.hstack([reduction.complete(others, logs, rng), logs])

    runs = thread_map(run, rng.spawn(chains), threads)
    if any(trace is None for trace in runs):
        return None
    theta, logs = np.split(np.array(runs), [problem.size], axis=2)
    return theta, {name: np.exp(logs[..., k]) for k, name in enumerate(names) if free[k]}
