"""What every fitted result shares."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import lru_cache
from html import escape
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from linbayes.models.regression import Regression
from linbayes.runtime import freeze


@lru_cache(maxsize=8)
def _index(labels: tuple[str, ...]) -> pd.Index:
    return pd.Index(labels, name="term")


def term_index(labels: Iterable[str]) -> pd.Index:
    """Return the labels as an index. Making one anew takes a tenth of a small fit."""
    return _index(tuple(labels)).view()


def mark_aliased(table: pd.DataFrame, model: Regression) -> pd.DataFrame:
    """Add the column `aliased` to a table that begins with the coefficients, if any of them is."""
    if aliased := model.assumptions.aliased:
        table["aliased"] = np.isin(np.arange(len(table)) - model.problem.first, aliased)
    return table


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """An immutable fit of `model`. Its dataclass fields are all that is saved or pickled."""

    model: Regression

    def save(self, path: str | PathLike[str], *, rows: bool = True) -> None:
        """Write the fit to one NetCDF file, atomically. `linbayes.load` reads it back.

        The file holds the training rows if they are in memory. `rows=False` leaves them out; the
        loaded fit then still predicts and summarises.
        """
        from linbayes.inference.storage.files import save

        save(self, path, rows=rows)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for value in state.values():
            freeze(*value.values() if isinstance(value, dict) else [value])
        self.__dict__.update(state)

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"
