"""Saving a fit to one NetCDF file, and loading it without running anything that it holds."""

import json
import os
import shutil
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any
from uuid import uuid4

import h5netcdf
import h5py
import numpy as np

from linbayes.inference.results.result import Result
from linbayes.inference.storage.encoding import Decoder, Encoder
from linbayes.inference.storage.netcdf import write_group
from linbayes.inference.storage.schema import check_fit
from linbayes.models.data.summary import Moments
from linbayes.models.dataset import AbsentRows, Dataset
from linbayes.models.regression import Regression
from linbayes.triangles import two_sum

FORMAT = 1
_GROUP, _VERSION = "linbayes", "linbayes_format"


def save(result: Result, path: str | PathLike[str], rows: bool = True) -> None:
    """Write a fit to a file. If that fails, a file that was already there is left whole."""
    if not (rows and result.model.data.rows.in_memory):
        result = replace(result, model=_without_rows(result.model))
    encode = Encoder()
    try:
        document = {"result": encode(result), "objects": encode.objects}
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


def _write(path: Path, result: Any, arrays: dict[str, Any]) -> None:
    with h5py.File(path, "w", track_order=True) as file:
        file.attrs[_VERSION] = [FORMAT]
        for name, node in (
            result.to_arviz().children if hasattr(result, "to_arviz") else {}
        ).items():
            # NetCDF cannot hold every index. The model's own copy of it is the one that is loaded.
            kept = node.to_dataset().drop_vars("obs", errors="ignore").variables
            write_group(
                file, name, {key: (v.dims, v.values) for key, v in kept.items()}, node.attrs
            )
        own = {name: ((f"{name}_position",), values) for name, values in arrays.items()}
        write_group(file, _GROUP, own, {}, checksums=True)


def _without_rows(model: Regression) -> Regression:
    summary = model.data.summary
    plain = _about_mean(summary.plain)
    weighted = plain if summary.weighted is summary.plain else _about_mean(summary.weighted)
    data = Dataset(
        model.data.design,
        AbsentRows(),
        replace(summary, weighted=weighted, plain=plain, weight_bins=None),
    )
    return Regression.assemble(data, model.assumptions)


def _about_mean(moments: Moments) -> Moments:
    """Move the origin, which is one of the user's rows, to the mean. Nothing is lost."""
    origin, offset = two_sum(moments.origin, moments.offset)
    return replace(moments, origin=origin, offset=offset)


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
    Posterior, Estimate or GaussianPosterior
        The fit, which predicts as it did.

    Raises
    ------
    ValueError
        If the file is damaged, is not a saved fit, or has a newer format.
    """
    refusal = f"Cannot load {str(path)!r}:"
    with Path(path).expanduser().open("rb") as stream:
        try:
            with h5netcdf.File(stream, "r") as file:
                version = file.attrs.get(_VERSION)
                readable = isinstance(version, np.integer) and version == FORMAT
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
    try:
        document = json.loads(variables["json"].tobytes())
        result = Decoder(document["objects"], variables)(document["result"])
        if not isinstance(result, Result):
            raise ValueError("it holds no fit")
        check_fit(result)
    except Exception as error:
        raise ValueError(
            f"{refusal} it is damaged or was altered ({str(error).removesuffix('.')}). "
            "Restore it from a copy, or fit and save again."
        ) from error
    return result
