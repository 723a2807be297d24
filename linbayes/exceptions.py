"""The warnings and the error that are linbayes's own."""

import warnings
from pathlib import Path


class ConvergenceWarning(UserWarning):
    """A sampler or solver stopped short of a result that can be trusted."""


class DataWarning(UserWarning):
    """Something in the data changed the fit, or makes it easy to misread."""


class ImproperPosteriorError(ValueError):
    """So many rows are fitted exactly that σ has no posterior."""


def warn(message: str, category: type[Warning]) -> None:
    """Raise a warning that points at the caller's line, outside the package."""
    warnings.warn(message, category, skip_file_prefixes=(str(Path(__file__).parent),))
