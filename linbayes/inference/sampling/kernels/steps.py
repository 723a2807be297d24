"""Metropolis steps in one log scale, and the adaptation of their sizes."""

import numpy as np

from linbayes.inference.sampling.kernels.state import LEAPFROG, State, Target
from linbayes.runtime import Array, compilable


@compilable
def propose(target: Target, state: State, rng: np.random.Generator) -> tuple[int, Array]:
    """Pick a scale to transport, and return it with the log scales after a step in it."""
    which = state.transported[int(state.transported.size * rng.random())]
    length = np.exp(state.log_steps[which] + 0.4 * rng.standard_normal())
    scales = state.scales.copy()
    scales[which] += length if rng.random() < 0.5 else -length
    return which, scales


@compilable
def accepts(state: State, which: int, rise: float, rate: float, rng: np.random.Generator) -> bool:
    """Accept or reject a step that raises the energy by `rise`, and adapt the step size."""
    chance = 1.0 if rise <= 0 else np.exp(-rise) if rise > 0 else 0.0  # NaN is rejected
    desired, most = (0.82, 0.6) if which == LEAPFROG else (0.35, 0.3)
    state.log_steps[which] = min(state.log_steps[which] + rate * (chance - desired), most)
    return bool(rng.random() < chance)
