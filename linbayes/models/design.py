"""The fitted map from a user's rows to the columns of Φ."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from linbayes.runtime import Array


@dataclass(frozen=True, eq=False)
class Design:
    """Turns rows into working columns, which are Φ's except that a polynomial may be centred."""

    terms: tuple[str, ...]
    response: str
    intercept: bool

    @property
    def groups(self) -> Any:
        """A label from 0 for each term; the terms of one label share a standardising factor."""
        return np.arange(len(self.terms))

    @property
    def expansion(self) -> Array | None:
        """The matrix from [intercept, weights] on working columns to those on Φ, if they differ."""
        return None

    def matrix(self, new: Any) -> tuple[Array, pd.Index]:
        """Return the working columns of new rows, and their index."""
        frame = pd.DataFrame(new)
        return np.ascontiguousarray(frame.to_numpy(float)), frame.index
