"""The NetCDF file of a fit: writing it atomically, and reading its variables."""

import json
import os
import shutil
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any
from uuid import uuid4

import h5netcdf
import numpy as np

from linbayes.inference.storage.encoding import Encoder
from linbayes.models.data.summary import Moments
from linbayes.models.dataset import AbsentRows
from linbayes.models.regression import Regression
from linbayes.triangles import two_sum

FORMAT = 2
_GROUP, _VERSION = "linbayes", "linbayes_format"


def save(result: Any, path: str | PathLike[str], rows: bool = True) -> None:
    """Write a fit to a file. If that fails, a file that was already there is left whole."""
    if not (rows and result.model.data.rows.in_memory):
        result = replace(result, model=_without_rows(result.model))
    encode = Encoder()
    try:
        document = encode(result)
    except ValueError as error:
        raise ValueError(
            f"This fit cannot be saved, because {error}, and loading runs no code from a file. "
            "Compute such columns before declaring the model, or pickle the fit instead."
        ) from None
    variables = {"json": np.frombuffer(json.dumps(document).encode(), np.uint8), **encode.arrays()}

    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {str(path)!r}: its folder does not exist.")
    draft = target.with_name(f".{uuid4().hex}.tmp")
    try:
        _write(draft, result, variables)
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        if target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _write(path: Path, result: Any, variables: dict[str, Any]) -> None:
    import xarray as xr

    tree = result.to_arviz() if hasattr(result, "to_arviz") else xr.DataTree()
    tree = tree.drop_nodes("constant_data", errors="ignore")  # the model holds the inputs
    # NetCDF cannot hold every index. The model's own copy of it is the one that is loaded.
    tree = tree.map_over_datasets(lambda group: group.drop_vars("obs", errors="ignore"))
    tree.attrs[_VERSION] = FORMAT
    tree[_GROUP] = xr.Dataset({name: (f"{name}_position", v) for name, v in variables.items()})
    checksums = {name: {"fletcher32": True} for name in variables}
    tree.to_netcdf(path, engine="h5netcdf", encoding={f"/{_GROUP}": checksums})


def _without_rows(model: Regression) -> Regression:
    summary = model.data.summary
    plain = _about_mean(summary.plain)
    weighted = plain if summary.weighted is summary.plain else _about_mean(summary.weighted)
    summary = replace(summary, weighted=weighted, plain=plain, weight_bins=None)
    data = replace(model.data, rows=AbsentRows(), summary=summary, table=None)
    return Regression.assemble(data, model.assumptions)


def _about_mean(moments: Moments) -> Moments:
    """Move the origin, which is one of the user's rows, to the mean. Nothing is lost."""
    origin, offset = two_sum(moments.origin, moments.offset)
    return replace(moments, origin=origin, offset=offset)


def read(path: str | PathLike[str]) -> tuple[int, dict[str, Any]]:
    """Return a saved fit's format version, and the variables of its own group."""
    refusal = f"Cannot load {str(path)!r}:"
    with Path(path).expanduser().open("rb") as stream:
        try:
            with h5netcdf.File(stream, "r") as file:
                version = file.attrs.get(_VERSION)
                readable = isinstance(version, np.integer) and 1 <= version <= FORMAT
                stored = file[_GROUP].variables if readable else {}
                variables = {name: variable[...] for name, variable in stored.items()}
        except (OSError, KeyError, ValueError, RuntimeError) as error:
            raise ValueError(
                f"{refusal} it is truncated, damaged or not a file that linbayes saved."
            ) from error
    if isinstance(version, np.integer) and version > FORMAT:
        raise ValueError(
            f"{refusal} it has format version {version}, which is newer than this linbayes's "
            f"version {FORMAT}. Upgrade linbayes."
        )
    if not readable:
        raise ValueError(f"{refusal} it is not a fit that linbayes saved.")
    return int(version), variables
