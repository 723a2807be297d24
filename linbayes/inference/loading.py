"""Loading a saved fit, without running anything that its file holds."""

import json
from os import PathLike
from typing import Any

import numpy as np

from linbayes.inference.analytic.components import PrincipalComponents
from linbayes.inference.analytic.posterior import GaussianPosterior
from linbayes.inference.modes.estimate import Estimate
from linbayes.inference.modes.path import RegularizationPath
from linbayes.inference.posterior import Posterior
from linbayes.inference.storage.encoding import Decoder
from linbayes.inference.storage.files import read
from linbayes.inference.storage.migration import from_format_1

_RESULTS = (Posterior, Estimate, GaussianPosterior, RegularizationPath, PrincipalComponents)


def load(path: str | PathLike[str]) -> Any:
    """Read a fit that its `save` method wrote.

    No pickle is used, and no code from the file is run: a formula may hold only arithmetic and
    known calls.

    Parameters
    ----------
    path : str or path
        The NetCDF file.

    Returns
    -------
    Posterior, Estimate, GaussianPosterior, RegularizationPath or PrincipalComponents
        The fit, which predicts as it did.

    Raises
    ------
    ValueError
        If the file is damaged, is not a saved fit, or has a newer format.
    """
    version, variables = read(path)
    decode = Decoder(variables, {kind.__name__: kind for kind in _RESULTS})
    try:
        document = json.loads(variables["json"].tobytes())
        result = decode(from_format_1(document) if version == 1 else document)
        if not isinstance(result, _RESULTS):
            raise ValueError("it holds no fit")
        _check(result)
    except Exception as error:
        raise ValueError(
            f"Cannot load {str(path)!r}: it is damaged or was altered "
            f"({str(error).removesuffix('.')}). Restore it from a copy, or fit and save again."
        ) from error
    return result


def _check(result: Any) -> None:
    """Refuse a fit whose numbers are out of range, or do not match its model."""
    model, held = result.model, vars(result)
    draws = held.get("scale_draws", {})
    scales = draws | held.get("other_scales", {})
    scales = {name: x for name, x in scales.items() if name not in model.assumptions.correlations}
    for name, value in (held | scales).items():
        unsigned = name in (
            *scales,
            "sigma",
            "tau",
            "nu",
            "dof",
            "penalty",
            "penalties",
            "components",
        )
        if unsigned and value is not None and not np.all(value >= 0):
            raise ValueError(f"its {name} must be zero or more, got {np.min(value)}")
    if "scale_draws" in held and (absent := set(model.assumptions.variables) - draws.keys()):
        raise ValueError(f"it has no draws of {sorted(absent)}, which its model leaves free")
    width = 1 + len(model.terms)
    for name in held.keys() & {"working", "model_working", "coefficients"}:
        if held[name] is None:
            continue
        if held[name].shape[-1:] != (width,) or not np.isfinite(held[name]).all():
            raise ValueError(f"it must hold {width} finite coefficients, an intercept included")
    try:
        model.problem.working(np.zeros(model.problem.size))
    except ValueError, IndexError:
        raise ValueError("the arrays of its model differ in their number of columns") from None
