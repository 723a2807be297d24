"""The priors on the covariances of group effects, and unconstrained coordinates for them.

A grouping's effects are u = Λv with standard normal v, where Λ is diag(sds) times the Cholesky
factor of the correlations. That factor is made from partial correlations, which under LKJ(1) are
independent (Lewandowski, Kurowicka and Joe 2009).
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from linbayes.exceptions import DataWarning, warn
from linbayes.models.blocks import ByTerm
from linbayes.models.dataset import Dataset
from linbayes.models.design.groups import Grouping, read_group_terms
from linbayes.models.design.matrix import Design
from linbayes.models.families.gaussian import Ridge
from linbayes.models.families.hyperpriors import HalfStudentT, Parameter
from linbayes.models.groups.crossed import Crossed, split_by_grouping
from linbayes.runtime import Array

_FAR = 10.0
"""An input is far from 0 at this many of its sds."""


def is_group_key(key: str) -> bool:
    """Return whether a key of `prior` names a group term."""
    return bool(_read_key(key))


def _read_key(key: str) -> list[tuple[str, tuple[str, ...]]]:
    text = "".join(key.replace("`", "").split())
    text = text[1:-1] if text[:1] + text[-1:] == "()" else text
    return [(term.effects, term.columns) for term in read_group_terms(text)]


def _stated(by_term: ByTerm, groupings: tuple[Grouping, ...]) -> dict[Any, Any]:
    """Return the scale that `prior` gives to each group term that it names."""
    known = ["".join(f"{key}|{g.name}".split()) for g in groupings for key in g.keys]
    found: dict[Any, Any] = {}
    for keys, prior in by_term:
        for key in filter(is_group_key, keys):
            if len(keys) > 1 or prior != Ridge(scale=getattr(prior, "scale", None)):
                raise ValueError(
                    f"Group effects are normal about zero, so the key {key!r} stands alone and "
                    f"takes lb.Ridge(scale=...); got {prior!r}."
                )
            for effects, columns in _read_key(key):
                if (name := f"{effects}|{':'.join(columns)}") in found or name not in known:
                    raise ValueError(
                        f"prior has the key {key!r}, which is repeated or is not a group term of "
                        f"the model. Those are {known}."
                    )
                found[name] = prior.scale
    return found


def _refuse_unidentified(grouping: Grouping, rows: int, sigma_is_free: bool) -> None:
    if (levels := len(grouping.levels)) < 2:
        raise ValueError(
            f"The grouping {grouping.name!r} has only one level, so its effects cannot be told "
            "from the ordinary terms. Remove the group term."
        )
    if levels == rows and sigma_is_free and "intercept" in grouping.terms:
        raise ValueError(
            f"The grouping {grouping.name!r} has a level for each of the {rows:,} rows, so its "
            "effects cannot be told from the noise. Remove the group term, or fix the noise's "
            "scale, as in lb.Gaussian(scale=1)."
        )


def column_moments(design: Design, crossed: Crossed, weight: float) -> list[Array]:
    """Return the means and the mean squares of each grouping's terms, given the total weight."""
    sums = np.stack([crossed.sums[:, 0], crossed.gram.diagonal()])
    return [own.sum(axis=1) / weight for own in split_by_grouping(sums, design.shapes)]


def _far_means(data: Dataset) -> list[Array]:
    """Return the mean of each varying slope's input if it is far from 0, as a year is; else 0."""
    if data.crossed is None:
        return []
    moments = column_moments(data.design, data.crossed, data.summary.weighted.weight)
    return [
        mean * (mean**2 > _FAR**2 * (square - mean**2)) * (np.array(g.terms) != "intercept")
        for g, (mean, square) in zip(data.design.groupings, moments, strict=True)
    ]


def far_origins(by_term: ByTerm, data: Dataset) -> tuple[Array, ...]:
    """Return `Assumptions.group_origins`: the far means that a correlated intercept can absorb.

    Default priors about 0 would hold the levels' lines close there, and so hide their slopes.
    """
    stated, origins = _stated(by_term, data.design.groupings), _far_means(data)
    for grouping, origin in zip(data.design.groupings, origins, strict=True):
        default = not stated.get("".join(f"{grouping.keys[0]}|{grouping.name}".split()))
        origin *= np.isin(range(len(origin)), grouping.sets[0])
        origin *= default and grouping.terms[0] == "intercept"
    return tuple(origins) if any(origin.any() for origin in origins) else ()


def root_about_zero(root: Array, origin: Array) -> Array:
    """Return a lower triangular Λ for the lines at 0, given one for the lines at `origin`."""
    moved = root.copy()
    moved[..., 0, :] -= origin @ root
    return np.asarray(np.linalg.qr(moved.mT, mode="r").mT)


def about_zero(
    groupings: tuple[Grouping, ...], origins: tuple[Array, ...], scales: Any, effects: list[Array]
) -> dict[str, Any]:
    """Move draws of the effects from the origins to 0, in place, and return the scales there."""
    scales = dict(scales)
    for grouping, origin, own in zip(groupings, origins, effects, strict=False):
        own[..., 0] -= own @ origin
        scales |= scales_of(grouping, root_about_zero(root_at(grouping, scales), origin))
    return dict(scales)


def warn_of_far_origins(data: Dataset, origins: tuple[Array, ...]) -> None:
    """Warn of a varying slope whose input lies far from where the priors are."""
    for g, (grouping, means) in enumerate(
        zip(data.design.groupings, _far_means(data), strict=True)
    ):
        for j, (term, middle) in enumerate(zip(grouping.terms, means, strict=True)):
            if middle and not (origins and origins[g][j]):
                warn(
                    f"The slope of {term!r} varies by {grouping.name!r}, and its values lie about "
                    f"{middle:.6g}. The priors take the levels' lines to be close at 0, which "
                    f"would hide their differences. Centre it, as in (center({term})|...).",
                    DataWarning,
                )


def sd_priors(
    by_term: ByTerm, data: Dataset, spread: float, sigma_is_free: bool
) -> dict[str, Parameter]:
    """Return the prior or the fixed value of each standard deviation, by its name."""
    stated, priors = _stated(by_term, data.design.groupings), dict[str, Parameter]()
    if data.crossed is None:
        return priors
    moments = column_moments(data.design, data.crossed, data.summary.weighted.weight)
    for grouping, (mean, square) in zip(data.design.groupings, moments, strict=True):
        _refuse_unidentified(grouping, data.summary.count, sigma_is_free)
        if not square.all():
            raise ValueError(
                f"{grouping.sd_names[square.argmin()]} is of a column of zeros. Remove that term."
            )
        sds = np.sqrt(np.where(square - mean**2 > 1e-12 * square, square - mean**2, square))
        for terms, key in zip(grouping.sets, grouping.keys, strict=True):
            scale = stated.get("".join(f"{key}|{grouping.name}".split()))
            priors |= {
                grouping.sd_names[j]: scale or HalfStudentT(3, spread / sds[j]) for j in terms
            }
    return priors


def lkj_powers(grouping: Grouping) -> list[float]:
    """Return b for each partial correlation c: under LKJ(1), (1 + c)/2 is Beta(b, b)."""
    later = {j: len(own) - 1 - place for own in grouping.sets for place, j in enumerate(own)}
    return [(1 + later[j]) / 2 for _, j in grouping.correlations.values()]


def correlation_root(grouping: Grouping, partials: list[Any], xp: Any = np) -> list[list[Any]]:
    """Return the entries of the correlations' Cholesky factor. `xp` is NumPy or PyTensor's."""
    size = len(grouping.terms)
    root: list[list[Any]] = [[float(i == j) for j in range(size)] for i in range(size)]
    for (i, j), partial in zip(grouping.correlations.values(), partials, strict=True):
        root[i][j], root[i][i] = partial * root[i][i], root[i][i] * xp.sqrt(1 - partial**2)
    return root


def covariance_root(grouping: Grouping, sds: list[Any], partials: list[Any]) -> Array:
    """Return Λ, along the last two axes if the sds and partial correlations are arrays."""
    root = correlation_root(grouping, partials)
    entries = np.broadcast_arrays(
        *(sd * entry for sd, row in zip(sds, root, strict=True) for entry in row)
    )
    return np.stack(entries, axis=-1).reshape(*entries[0].shape, len(sds), len(sds))


def whitening(groupings: tuple[Grouping, ...], roots: list[Array]) -> Any:
    """Return the sparse matrix that maps standard normals to all the effects, given each Λ."""
    pairs = zip(groupings, roots, strict=True)
    blocks = [sparse.kron(sparse.eye_array(len(g.levels)), root) for g, root in pairs]
    return sparse.block_diag(blocks, "csr")


def scales_of(grouping: Grouping, root: Array) -> dict[str, Any]:
    """Return the sds and the correlations by name, given Λ."""
    sds = np.linalg.norm(root, axis=-1)
    unit, named = (
        root / sds[..., None],
        zip(grouping.sd_names, np.moveaxis(sds, -1, 0), strict=True),
    )
    pairs = grouping.correlations.items()
    return dict(named) | {
        name: np.vecdot(unit[..., i, :], unit[..., j, :]) for name, (i, j) in pairs
    }


def root_at(grouping: Grouping, scales: Mapping[str, Any]) -> Array:
    """Return Λ, given the sds and the correlations by name; these may be arrays of draws."""
    sds = np.stack(np.broadcast_arrays(*(scales[name] for name in grouping.sd_names)), axis=-1)
    shape = np.broadcast_shapes(
        sds.shape[:-1], *(np.shape(scales[x]) for x in grouping.correlations)
    )
    matrix = np.broadcast_to(
        np.eye(sds.shape[-1]) * (1 + 1e-13), (*shape, *sds.shape[-1:] * 2)
    ).copy()
    for name, (i, j) in grouping.correlations.items():
        matrix[..., i, j] = matrix[..., j, i] = scales[name]
    return np.asarray(sds[..., None] * np.linalg.cholesky(matrix))
