"""Training data: a fitted design and its rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from linbayes.models.design import Design
from linbayes.models.rows import Block, MemoryRows, Rows
from linbayes.models.summary import Summary


@dataclass(frozen=True, eq=False)
class Dataset:
    """A fitted design, the rows it made, and their index."""

    design: Design
    rows: Rows
    index: pd.Index | None

    @cached_property
    def summary(self) -> Summary:
        """The rows' summary."""
        return self.rows.reduce(Summary.of, Summary.merge, "Summarising")


def from_arrays(
    X: Any, y: Any, *, basis: Any, intercept: bool, weights: Any, missing: str, centre: bool
) -> Dataset:
    frame = pd.DataFrame(X)
    terms = tuple(c if isinstance(c, str) else f"x{c}" for c in frame.columns)
    weights = None if weights is None else np.array(weights, float)
    block = Block(np.array(frame, float, order="C"), np.array(y, float), weights)
    return Dataset(Design(terms, "y", intercept), MemoryRows(block), frame.index)
