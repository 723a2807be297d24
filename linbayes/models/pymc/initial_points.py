"""Where PyMC's samplers, optimisers and ADVI start a variable.

PyMC refuses `pm.do` and `pm.compute_log_likelihood` on a model with initial values. The start is
therefore given as the distribution's support point, which such transformations keep.
"""

from collections.abc import Callable
from typing import Any

from pymc.distributions.distribution import _support_point


class _Started:
    """Marks a distribution whose support point is `start`(variable, *parameters)."""


_support_point.register(_Started, lambda op, *inputs: op.start(*inputs))


def start_at(variable: Any, start: Callable[..., Any]) -> None:
    """Start a variable at `start`(variable, *parameters). Its density and draws stay the same."""
    op = variable.owner.op
    subclass = type(type(op).__name__, (_Started, type(op)), {"start": staticmethod(start)})
    variable.owner.op = object.__new__(subclass)
    vars(variable.owner.op).update(vars(op))
