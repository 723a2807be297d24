"""NetCDF-4 groups, written as the HDF5 that they are: h5netcdf spends most of a save on lookups."""

from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np

type Variable = tuple[tuple[str, ...], Any]
"""The names of an array's dimensions, and the array."""

# By this name NetCDF knows a dimension that has no coordinates.
_BARE = "This is a netCDF dimension but not a netCDF variable.{:10}"
_CHUNK = 2**17


def write_group(
    file: h5py.File,
    name: str,
    variables: Mapping[str, Variable],
    attrs: Mapping[str, Any],
    checksums: bool = False,
) -> None:
    """Add a group. A variable named like its dimension holds that dimension's coordinates.

    `checksums` needs variables of one dimension.
    """
    group = file.create_group(name, track_order=True)
    group.attrs.update(attrs)
    stored = {key: _store(group, key, values, checksums) for key, (_, values) in variables.items()}
    sizes = {
        dim: size
        for dims, values in variables.values()
        for dim, size in zip(dims, values.shape, strict=True)
    }
    for dim, size in sizes.items():
        if dim not in variables:
            stored[dim] = group.create_dataset(dim, (size,), ">f4", track_order=True)
        stored[dim].make_scale(dim if dim in variables else _BARE.format(size))
    for key, (dims, _) in variables.items():
        for axis, dim in enumerate(dims if key not in sizes else ()):
            stored[key].dims[axis].attach_scale(stored[dim])


def _store(group: h5py.Group, name: str, values: Any, checksum: bool) -> h5py.Dataset:
    chunk = min(len(values), _CHUNK) if checksum else 0
    layout = {"chunks": (chunk,), "fletcher32": True} if chunk else {}
    flags = values.dtype == bool
    if values.dtype.kind in "OUT":
        values = np.array(values.tolist(), h5py.string_dtype())
    data = values.astype(np.int8) if flags else values
    stored = group.create_dataset(name, data=data, track_order=True, **layout)
    if flags:
        stored.attrs["dtype"] = "bool"  # NetCDF has no booleans, and this is xarray's mark for them
    return stored
