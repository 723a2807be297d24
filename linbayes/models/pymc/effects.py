"""Group effects in the PyMC model, written as Λ times standard normals."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from linbayes.models.blocks import variable_name
from linbayes.models.design.groups import Grouping
from linbayes.models.groups.covariances import correlation_root, lkj_powers


def _partials(grouping: Grouping) -> list[Any]:
    """Add the partial correlations, each as a beta variable stretched to (−1, 1)."""
    names = (variable_name(f"{name}_partial") for name in grouping.correlations)
    pairs = zip(names, np.array(lkj_powers(grouping)), strict=True)
    return [2 * pm.Beta(name, power, power) - 1 for name, power in pairs]


def add_effects(
    model: Any, grouping: Grouping, sds: list[Any], origin: Any, codes: Any, columns: Any
) -> Any:
    """Add a grouping's effects, and return what they add to each row's mean.

    The `sds` and the partial correlations are those of the lines at any `origin`.
    """
    name = variable_name(grouping.name)
    dims = f"{name}_level", f"{name}_term"
    model.add_coords(dict(zip(dims, (grouping.level_names, grouping.terms), strict=True)))
    entries = correlation_root(grouping, _partials(grouping), pt)
    unit = pt.stack([pt.stack([pt.as_tensor(x, dtype="float64") for x in row]) for row in entries])
    root = unit * pt.stack(sds)[:, None]
    if np.any(origin):
        root = root[0].inc(-pt.dot(origin, root))
        unit = root / pt.sqrt(pt.sum(root**2, axis=1, keepdims=True))
        pm.Deterministic(variable_name(grouping.sd_names[0]), pt.sqrt(pt.sum(root[0] ** 2)))
    for label, (i, j) in grouping.correlations.items():
        pm.Deterministic(variable_name(label), pt.dot(unit[i], unit[j]))
    white = pm.Normal(f"effects({name})_white", np.array(0.0), np.array(1.0), dims=dims)
    effects = pm.Deterministic(f"effects({name})", pt.dot(white, root.T), dims=dims)
    levels = pm.Data(f"levels({name})", codes, dims="obs")
    return (effects[levels] * pm.Data(f"columns({name})", columns, dims=("obs", dims[1]))).sum(
        axis=1
    )
