"""The equivalent kernel: a prediction as a weighted sum of responses."""

from typing import Any

import numpy as np
import pandas as pd

from linbayes.arguments import refuse_if_large
from linbayes.inference.analytic.conditional import Conditional
from linbayes.models.dataset import Dataset

_CELLS_PER_STEP = 500_000


def equivalent_kernel(normal: Conditional, data: Dataset, new: Any, against: Any) -> pd.DataFrame:
    """Return κ between new rows and others, in little more memory than the result takes."""
    problem = normal.problem
    phi, index = data.design.matrix(new)
    if against is None:
        other, _, weights, _ = data.rows.whole("The kernel against the training rows")
        labels = data.index
    else:
        (other, labels), weights = data.design.matrix(against), None
    refuse_if_large("The kernel", len(phi) * len(other), 4, "Ask for fewer new rows at a time.")
    influence = normal.influence(problem.features(phi)[0], training=against is None)
    values, step = np.empty((len(phi), len(other))), _CELLS_PER_STEP // problem.size + 1
    for start in range(0, len(other), step):
        part = slice(start, start + step)
        np.matmul(influence, problem.features(np.asarray(other[part]))[0].T, out=values[:, part])
    if weights is not None:
        values *= weights
    return pd.DataFrame(values, index, labels, copy=False)
