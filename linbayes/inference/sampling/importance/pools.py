"""Iterated importance resampling: draws chosen from a pool of proposals that holds the last draw.

Given such a pool, choosing a member in proportion to the ratio of the posterior to the proposals'
law is a Gibbs step that leaves the posterior exactly invariant.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from linbayes.inference.sampling.chains import Chains
from linbayes.runtime import Array

POOR_ACCEPTANCE = 0.15


@dataclass(frozen=True, eq=False)
class PoolSampler(ABC):
    """Draws by resampling the pools that a subclass proposes and weighs."""

    name: ClassVar[str]

    chains: Chains
    acceptance: float = field(default=1.0, kw_only=True)
    """The effective sample size of the latest pool's weights, as a share of that pool."""

    @property
    def fair_pool(self) -> float:
        """The effective size of the pool to aim at, as a share of the draws."""
        return 0.6

    @abstractmethod
    def weighted_pools(self, positions: Array, length: int) -> tuple[Array, Array]:
        """Return a pool for each chain, with its position among them, and their log weights."""

    def draw(self, positions: Array, draws: int, thin: int) -> tuple[Self, Array]:
        """Return the sampler with its new acceptance, and draws from a pool `thin` times larger."""
        extra = np.clip(self.fair_pool / self.acceptance, 1, 4)
        pools, log_weights = self.weighted_pools(positions, int(draws * thin * extra))
        chains, length, width = pools.shape
        weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        acceptance = float(1 / (length * (weights**2).sum(axis=1).mean()))
        trace = np.empty((chains, draws, width))
        for k, rng in enumerate(self.chains.rngs):
            # Systematic resampling from a random start: each draw has the right law, and repeats
            # are adjacent, so that the ESS accounts for them.
            points = (rng.random() + np.arange(draws) / draws) % 1
            trace[k] = pools[k, np.searchsorted(np.cumsum(weights[k])[:-1], points)]
        return replace(self, acceptance=acceptance), trace

    @property
    def is_usable(self) -> bool:
        """Whether the weights are even enough for the draws to be roughly right."""
        return self.acceptance >= POOR_ACCEPTANCE / 3

    def can_thin(self, thin: int) -> bool:
        """Return whether a pool `thin` times as large is within the bound, and likely to help."""
        return thin <= 4 and self.is_usable

    def retune(self, trace: Array) -> tuple[Self, Array]:
        """Return the sampler as it is, and its positions: a larger pool is the only remedy."""
        return self, trace[:, -1]
