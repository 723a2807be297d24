"""k-fold cross-validation of the log predictive density, by rows or by whole groups."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from linbayes.arguments import count, generator
from linbayes.exceptions import DataWarning
from linbayes.models.clusters import row_labels
from linbayes.models.data.rows import Batch
from linbayes.models.regression import Regression
from linbayes.progress import progress
from linbayes.runtime import Array

type Refit = Callable[[Regression, Batch, np.random.Generator], Array]
"""Fits a model, and returns the log predictive density of each of some other rows."""


def _folds(codes: Any, k: int, rng: np.random.Generator) -> Any:
    """Deal the shuffled units to the folds, k at a time from the largest, to even their sizes."""
    sizes, order = np.bincount(codes), rng.permutation(codes.max() + 1)
    order = order[np.argsort(-sizes[order], kind="stable")]
    turns, places = np.divmod(order.argsort(), k)
    return np.where(turns % 2, k - 1 - places, places)[codes]


def kfold(
    model: Regression,
    within: Callable[[Batch], Array],
    refit: Refit,
    k: int,
    groups: Any,
    seed: Any,
    progressbar: bool,
) -> Any:
    """Return the result of `Posterior.kfold`. `within` gives the whole fit's log densities."""
    from linbayes.inference.results.elpd import KFold

    data, rng, k = model.data, generator(seed), count("k", k, 2)
    batch = data.rows.whole("k-fold cross-validation")
    units = np.arange(len(batch.y)) if groups is None else row_labels(data, groups, "groups")
    if k > (most := (codes := pd.factorize(units)[0]).max() + 1):
        what = "rows" if groups is None else "groups"
        raise ValueError(f"k is {k}, but there are only {most} {what}. Give k of at most that.")
    folds, elpd = _folds(codes, k, rng), np.empty(len(codes))
    with progress("Cross-validating", k, "fold", progressbar) as bar:
        for fold, stream in enumerate(rng.spawn(k)):
            rows = np.flatnonzero(folds == fold)
            try:
                # The whole fit has already said what there is to say of the data.
                with warnings.catch_warnings(action="ignore", category=DataWarning):
                    elpd[rows] = refit(model.without(rows), batch.take(rows), stream)
            except ValueError as error:
                raise ValueError(
                    f"The model cannot be fitted without fold {fold}. {error}"
                ) from error
            bar.update()
    return KFold.of(data, elpd, p=float(within(batch).sum() - elpd.sum()), n_folds=k, folds=folds)
