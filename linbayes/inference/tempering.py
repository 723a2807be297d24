"""Raise σ for a curve through a tail quantile, so that its smoothness is judged by the real noise.

`Quantile`'s likelihood takes the rows for more precise than they are: under normal noise at
q = 0.95, by 4.5 times in variance. Learned smoothness then follows the noise. With σ = q(1 − q)/f,
where f is the noise's density at the quantile, the two precisions agree (Fasiolo et al. 2021).
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from linbayes.inference.results.draws import Draws
from linbayes.inference.sampling.sandwich import overconfidence
from linbayes.models.regression import Regression

# Below this factor the curve hardly changes, and the estimate of f is as uncertain.
_WORTH_A_REFIT = 1.3
_MOST_REFITS = 3


def tempered[D: Draws](post: D, draw: Callable[[Regression], D]) -> D:
    """Return draws at the calibrated σ, or `post` itself if its model needs none."""
    model, assumed = post.model, post.model.assumptions
    learns = any(block.smooth and block.name in assumed.free for block in assumed.blocks)
    stated = assumed.likelihood.scale is not None
    if model.likelihood.describes_noise or stated or post.effects or not learns:
        return post
    sigma = float(np.median(post.scale_draws["sigma"]))
    # A curve that follows the noise draws rows to itself and overstates f, so f is found again.
    for _ in range(_MOST_REFITS):
        if (factor := overconfidence(post)) < _WORTH_A_REFIT:
            break
        sigma *= factor
        post = draw(Regression.assemble(model.data, replace(assumed, sigma=sigma), model.screening))
    return post
