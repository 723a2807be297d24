"""The records that the compiled moves work on: a shared `Target`, and a `State` for each chain.

As in expectation propagation, a *site* is a Gaussian term exp(−p·z²/2 + h·z) in one standardised
residual or weight z, with a precision p and a shift h. A site is *exact* if it is part of the
posterior: the density is normal, or a normal mixture whose latent p is redrawn. An *approximate*
site only shapes proposals, and the true loss accepts or rejects them. Rows that enter the posterior
by their true loss, not by an exact site, are *loss rows*. An *energy* is a negative log density.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from linbayes.runtime import Array

SIGMA, NU, TAU = range(3)
"""Positions among the scales. Block k has its τ at TAU + k."""
LEAPFROG = -1  # the index of its step size, after those of the scales


class Target(NamedTuple):
    """A posterior over θ and the scales. It is shared by all chains, and never changed."""

    sigma_power: int
    """The power of 1/σ in the density."""
    first: int
    """How many leading entries of θ have a flat density."""
    bounds: NDArray[np.int64]
    """Block k has the entries of θ from `bounds[k]` to `bounds[k + 1]`; a flat block has none."""
    loss_rows: Array
    loss_response: Array
    tiles: Array
    """The loss rows, transposed and cut into tiles that fit in cache, padded with zeros."""
    single_tiles: Array
    """The same in single precision, which is faster. Only gradients, so proposals, use them."""
    reference: Array
    """A θ in the bulk of the posterior, so that single precision meets only small differences."""
    reference_residual: Array
    site_rows: Array
    """Rows with fixed precisions, then those with latent ones, then any intercept prior."""
    site_response: Array
    site_precision: Array
    """The fixed precisions, and starting values for the latent ones."""
    site_shift: Array
    site_exact: Array
    """1 for each exact site, and 0 for each approximate one."""
    first_latent: int
    """The first site row whose precision is latent."""
    first_observed: int
    """The first site row that is an observation, whose residual informs σ and ν."""
    first_prior: int
    """The first site row that is a normal prior, which σ does not scale."""
    all_exact: bool
    """Whether every site is exact, so that θ is Gaussian given the latent precisions."""
    wide: bool
    """Whether there are fewer site rows than coefficients, and some prior is proper."""
    fixed_gram: Array
    """Σ p·zzᵀ over the site rows with fixed precisions, as a stack of one. Empty if `wide`."""
    reweight: bool
    """Whether latent precisions are set as in reweighted least squares, to find a start."""
    tilt: float
    energies: NDArray[np.int64]
    """The address of each block's energy. This field and the next seven have an entry by block."""
    mixers: NDArray[np.int64]
    prior_shapes: Array
    mixture_prior: NDArray[np.bool]
    """Whether the weights have latent precisions."""
    loss_prior: NDArray[np.bool]
    """Whether the weights enter by the prior's true loss, their sites being approximate."""
    block_moves: NDArray[np.bool]
    """Whether τ also moves with its own block's weights integrated out."""
    spike_moves: NDArray[np.bool]
    """Whether each weight also moves between the prior's spike and its tails."""
    typical_weight: Array
    """A typical size of w/τ, which scales the proposals of those moves."""
    site_columns: Array
    """The transpose of `site_rows`. Only computed for those moves."""
    free: NDArray[np.bool]
    """Which of σ, ν and the τ are sampled."""
    forms: Array
    """The `Hyperprior.form` of each free scale."""
    lower: Array
    """The bounds on the log of each scale."""
    upper: Array
    sigma_floor: float
    """A σ this small is the rounding error of y, and shows that the posterior is improper."""
    reversible: bool
    """Whether an iteration must satisfy detailed balance, and not only keep the posterior."""


class State(NamedTuple):
    """One chain's working arrays for a run, changed in place. `Tuning` explains the last eight."""

    theta: Array
    scales: Array
    """log σ, log ν and each log τ."""
    noise_shape: Array
    residual: Array
    """The residuals of the loss rows, then of the observed site rows."""
    row_precision: Array
    squared_steps: Array
    """The sum of the squared steps that slice sampling gave each log scale."""
    prior_precision: Array
    prior_shift: Array
    log_steps: Array
    directions: Array
    transported: NDArray[np.int64]
    leaps: Array
    partner_starts: NDArray[np.int64]
    partners: NDArray[np.int64]
