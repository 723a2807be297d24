"""Metropolis moves between a sparse prior's spike and its tails, one weight at a time.

Latent precisions cross that gap only by a slow random walk. Here they are integrated out, and each
weight is proposed afresh: once from a law like the prior, and once from its likelihood.
"""

import numpy as np

from linbayes.inference.sampling.kernels.state import SIGMA, TAU, State, Target
from linbayes.jit import linalg
from linbayes.jit.pointers import energy_at
from linbayes.runtime import compilable


@compilable
def sweep(target: Target, state: State, block: int, rng: np.random.Generator) -> None:
    """Update every weight of a block, given exact sites on the rows."""
    theta, columns, count = state.theta, target.site_columns, len(target.site_rows)
    # The sites' energy has the gradient −columns·row_score and the curvatures columns²·precision.
    precision, row_score = np.empty(count), target.site_response.copy()
    linalg.add_product(row_score, -1.0, target.site_rows, theta)
    for i in range(count):
        inverse = np.exp(-state.scales[SIGMA]) if i < target.first_prior else 1.0
        precision[i] = state.row_precision[i] * inverse**2
        row_score[i] = row_score[i] * precision[i] - target.site_shift[i] * inverse
    prior, shape = energy_at(target.energies[block]), target.prior_shapes[block]
    inverse_tau = np.exp(-state.scales[TAU + block])
    typical = target.typical_weight[block] / inverse_tau
    value, slope = np.empty(1), np.empty(1)
    for j in range(target.bounds[block], target.bounds[block + 1]):
        score, curvature = 0.0, 0.0
        for i in range(count):
            score += columns[j, i] * row_score[i]
            curvature += columns[j, i] ** 2 * precision[i]
        start = weight = value[0] = theta[j]
        current = prior(value, inverse_tau, shape, slope)
        for attempt in range(2 if curvature > 0 else 1):
            if attempt == 0:  # the density 1/(2(1 + |x|)²), in units of a typical weight
                uniform = 2 * rng.random() - 1
                value[0] = typical * uniform / (1 - abs(uniform))
                middle = (value[0] + weight) / 2 - start
                increase = (value[0] - weight) * (curvature * middle - score)
                increase += 2 * np.log((typical + abs(weight)) / (typical + abs(value[0])))
            else:
                value[0] = start + (score + np.sqrt(curvature) * rng.standard_normal()) / curvature
                increase = 0.0
            proposed = prior(value, inverse_tau, shape, slope)
            if increase + proposed - current < rng.standard_exponential():
                weight, current = value[0], proposed
        theta[j] = weight
        for i in range(count):
            row_score[i] -= (weight - start) * columns[j, i] * precision[i]
