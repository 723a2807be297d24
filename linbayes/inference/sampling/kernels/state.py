"""The records that the compiled sampler works on.

A *site* is a Gaussian factor exp(−p·z²/2 + h·z) in one standardised residual or weight z, with a
precision p and a pull h. It is exact if the density is normal, or a normal mixture whose latent p
is redrawn. Otherwise it only shapes the proposals, and the density's own energy decides.
"""

from typing import NamedTuple

from linbayes.runtime import Array

SIGMA, NU, TAU = range(3)
SCALES = ("sigma", "nu", "tau")
LEAP = 3


class Target(NamedTuple):
    """A posterior over θ and the scales, shared by all chains."""

    observations: int
    """N, the power of 1/σ in the likelihood."""
    first: int
    """The position of the first weight in θ."""
    response: Array
    """t for the *judged* rows, those that enter by the noise's energy."""
    tiles: Array
    """Their Z, transposed and cut into tiles that fit in cache, padded with zeros."""
    coarse_tiles: Array
    """The same in single precision. Gradients only steer, so they may be read twice as fast."""
    reference: Array
    """A θ in the bulk of the posterior, so that single precision meets only small differences."""
    reference_residual: Array
    site_rows: Array
    """The rows with sites: `fixed` ones, then those with latent precisions, then any anchor."""
    site_response: Array
    site_exact: Array
    """1 where a row's site is part of the posterior, 0 where it only shapes proposals."""
    fixed: int
    has_intercept_prior: int
    """1 if the last site row is the intercept's normal prior, which σ does not scale."""
    observed: int
    """Site rows from here up to the anchor inform σ and ν, as the judged rows do."""
    fixed_gram: Array
    """Σ p·zzᵀ over the fixed site rows; empty for the wide form, which does not need it."""
    reweight: bool
    """Whether latent precisions are set as in reweighted least squares, to find a start."""
    tilt: float
    mixed_prior: bool
    """Whether the weights have latent precisions."""
    smooth_prior: bool
    """Whether the weights are judged by the prior's energy."""
    spike: float
    """A typical size of w/τ if weights are to jump in and out of the prior's spike, else 0."""
    site_columns: Array
    """The transpose of `site_rows`, for those jumps."""
    prior_shape: Array
    forms: Array
    """The hyperprior of each scale; zeros if it is fixed."""
    lower: Array
    """The least log of each scale."""
    upper: Array
    """The greatest."""
    directions: Array
    """Rows along which the log scales are slice-sampled, each as long as its first bracket."""
    reversible: bool
    """Whether the moves must read the same backwards."""
    transported: Array
    """Which scales also move together with θ; one may be listed more than once."""


class State(NamedTuple):
    """One chain's position and step sizes, changed in place."""

    theta: Array
    scales: Array
    """log σ, log ν and log τ."""
    noise_shape: Array
    residual: Array
    """The residuals of the judged rows, then of the observed site rows."""
    row_precision: Array
    row_pull: Array
    prior_precision: Array
    """One for each entry of θ. In the wide form the intercept has an auxiliary site."""
    prior_pull: Array
    tuning: Array
    """Log step sizes: each scale's transport, then the Hamiltonian leap."""
    jumps: Array
    """Sums of the squared jumps that slice sampling gave each log scale."""
