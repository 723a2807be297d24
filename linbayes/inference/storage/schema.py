"""Format 2: the records that a saved fit is made of, their keys, and the field that each key holds.

Record types and keys are the file format, and never change. Classes and fields are free to: after
renaming a field, write `key="new_field"` here.
"""

from collections.abc import Iterator
from inspect import signature
from typing import Any

import numpy as np

import linbayes
from linbayes.models.assumptions import Assumptions
from linbayes.models.blocks import Block
from linbayes.models.data.indexed import Indexed
from linbayes.models.data.records import Reader
from linbayes.models.data.rows import Batch, MemoryRows
from linbayes.models.data.summary import Moments, Summary
from linbayes.models.data.tables import Table
from linbayes.models.dataset import AbsentRows, Dataset
from linbayes.models.design.bases import Basis
from linbayes.models.design.expressions import Expression
from linbayes.models.design.factors import Column, Expanded, Factor
from linbayes.models.design.groups import Grouping
from linbayes.models.design.matrix import Design
from linbayes.models.design.surveys import Extent
from linbayes.models.families.base import Density
from linbayes.models.families.hyperpriors import Hyperprior, Normal, Uniform
from linbayes.models.groups.crossed import Crossed
from linbayes.models.regression import Regression
from linbayes.models.screening import Outliers, Screening

type Layout = str | dict[str, Layout]
"""A field's name, or the JSON object in which several fields are arranged."""


def _keys(same: str = "", /, **others: Layout) -> dict[str, Layout]:
    """Return a layout of the keys in `same`, each of which holds the field so named, and others."""
    return {key: key for key in same.split()} | others


_BLOCK = "prior columns standardized scaling tau name label smooth penalised"
_ASSUMPTIONS = _keys(
    "likelihood prior by_term intercept standardize sigma blocks center rotations aliased "
    "rows_scaled typical_weight reasons group_sds correlations group_origins"
)
_OUTLIERS = "count bulk centre limit clipped_loss bulk_sigma total_loss remote remote_residuals"

RECORDS: dict[str, tuple[type, Layout]] = {
    "model": (Regression, _keys("data assumptions screening")),
    "assumptions": (Assumptions, _ASSUMPTIONS),
    "block": (Block, _keys(_BLOCK)),
    "uniform": (Uniform, _keys(upper="bound")),
    "screening": (Screening, _keys("outliers ties")),
    "outliers": (Outliers, _keys(_OUTLIERS, clipped="summary", bulk_taus="bulk_taus")),
    "data": (Dataset, _keys("design rows summary crossed", inputs="table")),
    "rows": (Batch, _keys("y weights groups", columns="phi")),
    "indexed": (Indexed, _keys("places values width")),
    "table": (Table, _keys("names values index kinds levels")),
    "summary": (Summary, _keys("count weighted log_weight weight_bins", unweighted="plain")),
    "moments": (Moments, _keys("weight origin offset root")),
    "design": (
        Design,
        _keys(
            "reader formula response outcome intercept levels factors products sources groupings "
            "offsets"
        ),
    ),
    "grouping": (Grouping, _keys("columns levels terms products sets keys")),
    "crossed": (Crossed, _keys("values places starts sums")),
    "reader": (Reader, _keys("inputs outputs weights kinds named missing labels")),
    "factor": (
        Factor,
        _keys("name source state labels groups levels reduced contrasts warns kind"),
    ),
    "column": (Column, _keys("name categorical")),
    "expansion": (Expanded, _keys("basis inputs centred")),
    "expression": (Expression, _keys("code inputs")),
    "extent": (Extent, _keys("count low high mean scatter")),
}

# Results import this package, so they go by their public names and `load` supplies the classes.
RESULTS: dict[str, Layout] = {
    "Posterior": _keys(
        "model sampler stats clusters residual_quantiles effects",
        scales="scale_draws",
        coefficients="working",
        unadjusted_coefficients="model_working",
    ),
    "Estimate": _keys(
        "model coef intercept objective gap penalty local history held_weight effects",
        coefficients="working",
        scales=_keys("sigma tau nu", others="other_scales"),
    ),
    "GaussianPosterior": _keys("model dof", scales=_keys("sigma tau", others="other_scales")),
    "RegularizationPath": _keys(
        "model penalties coefficients cv_error cv_se",
        scales=_keys("sigma nu", others="other_scales"),
    ),
    "PrincipalComponents": _keys("model components"),
}
_TYPES = {kind: name for name, (kind, _) in RECORDS.items()}


def lookup(name: str) -> tuple[Any, Layout]:
    """Return a record type's class and layout, or None for the class if it is unknown.

    A likelihood, prior, hyperprior or basis has its public name, and its arguments as keys.
    """
    kind: Any = getattr(linbayes, name) if name in dir(linbayes) else None
    if isinstance(kind, type) and issubclass(kind, Density | Hyperprior | Normal | Basis):
        return kind, {argument: argument for argument in signature(kind).parameters}
    return RECORDS.get(name, (None, {}))


def record_type(kind: type) -> tuple[str, Layout]:
    """Return the record type and the layout in which a class is saved."""
    name = _TYPES.get(kind, kind.__name__)
    if name in RESULTS and kind.__module__.startswith("linbayes."):
        return name, RESULTS[name]
    known, layout = lookup(name)
    if known is not kind:
        raise ValueError(f"it holds a {name}, which is not one of linbayes's own classes")
    return name, layout


def arrange(layout: Layout, value: Any) -> Any:
    """Return an object's fields, arranged as the layout says."""
    if isinstance(layout, dict):
        return {key: arrange(part, value) for key, part in layout.items()}
    match value, layout:
        case Summary(), "weighted" if value.weighted is value.plain:
            return None
        case Dataset(), "rows":
            return value.rows.whole("Saving") if value.rows.in_memory else None
    return getattr(value, layout)


def entries(layout: Layout, stored: Any, path: str) -> Iterator[tuple[str, str, Any]]:
    """Undo `arrange`: yield the field, the path in the file and the value of each key present."""
    if isinstance(layout, str):
        yield layout, path, stored
    elif not isinstance(stored, dict):
        raise ValueError(f"{path} must have the keys {', '.join(layout)}")
    else:
        for key, item in stored.items():
            if key not in layout:
                raise ValueError(f"{path} has the unknown key {key!r:.60}")
            yield from entries(layout[key], item, f"{path}.{key}")


def implied(kind: type, values: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that a record holds in another form than its class does, or leaves out."""
    if kind is Summary and values.get("weighted") is None:
        return {"weighted": values.get("plain")}
    if kind is Dataset and isinstance(rows := values.get("rows"), Batch | None):
        return {"rows": AbsentRows() if rows is None else MemoryRows(rows)}
    if kind is Indexed:  # compiled loops take the places on trust
        places = np.ascontiguousarray(values["places"], np.uint32)
        if places.shape != values["values"].shape or places.max() >= values["width"]:
            raise ValueError("the places of its indexed columns are out of range")
        return {"places": places}
    if kind is Block and "columns" in values:
        return {"columns": np.asarray(values["columns"], np.intp)}
    return {"functions": {}} if kind is Expression else {}
