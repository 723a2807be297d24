"""The outcome of a check."""

from dataclasses import dataclass, field
from html import escape
from typing import Literal

import pandas as pd

from linbayes.runtime import Array

type Status = Literal["passed", "failed", "reference failed"]

_ROWS_SHOWN = 30


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What a check found. It is true if the check passed.

    Attributes
    ----------
    title : str
        What was compared with what.
    status : "passed", "failed" or "reference failed"
        The last means that the reference is unreliable, which says nothing about the result.
    message : str
        The deciding figure and its limit.
    table : DataFrame
        One row for each quantity compared.
    arrays : dict
        What the report's plot draws.
    """

    title: str
    status: Status
    message: str
    table: pd.DataFrame
    arrays: dict[str, Array] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        """Whether the result agrees with a sound reference."""
        return self.status == "passed"

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        table = self.table.to_string(max_rows=_ROWS_SHOWN, float_format="{:.6g}".format)
        return f"{self.title}: {self.status.upper()}\n{self.message}\n{table}"

    def _repr_html_(self) -> str:
        table = self.table.to_html(max_rows=_ROWS_SHOWN, float_format="{:.6g}".format)
        heading = f"<strong>{escape(self.title)}: {self.status.upper()}</strong>"
        # The class keeps a notebook from typesetting names that hold dollar signs.
        opening = '<div class="tex2jax_ignore mathjax_ignore">'
        return f"{opening}<p>{heading}<br>{escape(self.message)}</p>{table}</div>"
