"""A level far from the rest has two readings under Student-t noise: a large effect, or outliers.

Chains do not cross between the two modes, so each gets a start, and their masses are compared.
"""

from typing import Any

import numpy as np
import pandas as pd

from linbayes.inference.results.result import robust_sd
from linbayes.inference.sampling.markov import Observations
from linbayes.models.data.rows import Batch
from linbayes.models.families.hyperpriors import log_scale_kernel
from linbayes.models.groups.covariances import root_at
from linbayes.models.groups.crossed import by_grouping, split_by_grouping
from linbayes.models.problem import Problem
from linbayes.runtime import Array

_FAR = 6.0


def far_effects(problem: Problem, batch: Batch, residuals: Array) -> list[Array]:
    """Return effects that are zero, except for a far level's median residual as its intercept."""
    assert batch.groups is not None
    design, found = problem.design, []
    residuals = residuals / np.sqrt(batch.precisions)
    parts = by_grouping(batch.groups, design.shapes)
    for grouping, (codes, _) in zip(design.groupings, parts, strict=True):
        found.append(np.zeros(grouping.shape))
        if "intercept" in grouping.terms:
            by_level, sizes = (
                pd.Series(residuals).groupby(codes).median(),
                np.bincount(codes, minlength=len(grouping.levels)),
            )
            medians = by_level.reindex(range(len(sizes)), fill_value=by_level.median()).to_numpy()
            gaps = medians - np.median(medians)
            gaps *= (np.abs(gaps) > _FAR * robust_sd(medians)) & (sizes > 1)
            found[-1][:, grouping.terms.index("intercept")] = gaps
            residuals = residuals - gaps[codes]
    return found


def log_mass(data: Observations, columns: Any, trace: Array, scales: dict[str, Array]) -> float:
    """Return the log posterior mass about a trace, roughly: its density times its volume.

    `scales` has each scale at the chains' last positions. θ's prior is taken as alike in all modes.
    """
    problem, total = data.problem, 0.0
    assumed, design = problem.assumptions, problem.design
    for chain, position in enumerate(trace[:, -1]):
        own = assumed.scales({name: float(values[chain]) for name, values in scales.items()})
        theta, effects = position[: problem.size], position[-columns.shape[1] :]
        z = (data.response - data.rows @ theta - columns @ effects) / own["sigma"]
        total += assumed.likelihood.given(own.get("nu")).log_density(z).sum()
        total -= len(z) * np.log(own["sigma"])
        total += sum(
            log_scale_kernel(np.log(scales[x][chain]), law.form) for x, law in assumed.free.items()
        )
        parts = split_by_grouping(effects, design.shapes)
        for grouping, u in zip(design.groupings, parts, strict=True):
            root = root_at(grouping, own)
            total -= np.sum(np.linalg.solve(root, u.T) ** 2) / 2
            total -= len(u) * np.log(root.diagonal()).sum()
    # Effects are measured about their mean, since they all move with the intercept.
    effects = split_by_grouping(trace[..., -columns.shape[1] :], design.shapes)
    sds = [(u - u.mean(axis=-2, keepdims=True)).std(axis=(0, 1)) for u in effects]
    return float(total / len(trace) + np.log(np.concatenate(sds, axis=None)).sum())
