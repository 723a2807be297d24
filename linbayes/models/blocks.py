"""Blocks: sets of columns that share a prior and its scale, and how `prior=` assigns them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from linbayes.models.data.tables import listed
from linbayes.models.design.matrix import Design
from linbayes.models.design.terms import find_columns, smooths, term_columns
from linbayes.models.families.base import InvariantPrior, Prior, ShrinkagePrior
from linbayes.models.families.gaussian import Ridge, WeaklyInformative
from linbayes.models.families.hyperpriors import Hyperprior, Normal, Parameter
from linbayes.runtime import Array

type ByTerm = tuple[tuple[tuple[str, ...], Prior | Normal], ...]
"""The entries of `prior={...}` other than `...`: the terms of each, and their prior."""

type Stated = Prior | Normal | Mapping[Any, Prior | Normal] | None
"""What `prior=` takes."""

REST, LINEAR = "other terms", "linear parts"


@dataclass(frozen=True, eq=False)
class Block:
    """Some of the design's working `columns`, with one prior.

    On those that are not aliased, each entry of `scaling`·(w − center)/τ has the prior's density.
    `scaling` is a vector that stands for a diagonal, or an upper triangular matrix. `tau` is None
    under a flat prior, and 1 where `scaling` holds a fixed τ for each term.

    `name` is that of its scale, or empty if users have no need of it, and `label` says in the
    printed model which terms it has. The columns of a `smooth` need no standardising. `penalty=`
    and paths act on the blocks that are `penalised`.
    """

    prior: Prior
    columns: Any
    standardized: bool
    name: str = "tau"
    label: str = REST
    smooth: bool = False
    penalised: bool = True
    scaling: Array = field(default_factory=lambda: np.empty(0))
    tau: Parameter | None = None

    @property
    def invariant(self) -> bool:
        """Whether the prior is flat or weak, and is put on orthogonalised columns."""
        return isinstance(self.prior, InvariantPrior)

    @property
    def learned(self) -> bool:
        """Whether τ is a variable."""
        stated = self.prior.scale if isinstance(self.prior, ShrinkagePrior) else 1.0
        return isinstance(stated, Hyperprior | None)

    @property
    def kind(self) -> str:
        """The prior in one word."""
        if self.smooth and self.prior.quadratic and not self.invariant:
            return "smooth"
        return type(self.prior).__name__ if self.name or self.invariant else "Normal"

    @property
    def has_one_scale(self) -> bool:
        """Whether it is a shrinkage prior with a single τ, which `result.scales` lists."""
        stated = self.prior.scale if isinstance(self.prior, ShrinkagePrior) else ()
        return bool(self.name) and not isinstance(stated, tuple | dict)


def variable_name(scale: str) -> str:
    """Return a scale's name in PyMC and ArviZ, where a slash would separate groups."""
    return scale.replace("/", "÷")


def standardizes(prior: Prior | Normal | None, standardize: bool | None) -> bool:
    """Return whether the prior is put on standardised or orthogonalised columns."""
    if isinstance(prior, InvariantPrior | Normal):
        return isinstance(prior, InvariantPrior)
    if standardize is not None:
        return standardize
    return not isinstance(prior, ShrinkagePrior) or prior.scale is None


def _checked(where: str, prior: object) -> Prior | Normal:
    if not isinstance(prior, Prior | Normal):
        raise TypeError(
            f"{where} must be one such as lb.Ridge() or lb.Lasso(), with its parentheses"
            f"{', or a dict of them by term' * (where == 'prior')}; got {prior!r}."
        )
    return prior


def read_prior(prior: Stated) -> tuple[Prior | Normal | None, ByTerm]:
    """Check the argument `prior`. Return that of `...`, or None for the default, and the others."""
    if not isinstance(prior, Mapping):
        return None if prior is None else _checked("prior", prior), ()
    entries = {key: _checked(f"prior[{key!r}]", value) for key, value in prior.items()}
    rest, by_term = entries.pop(..., None), []
    for key, value in entries.items():
        names = key if isinstance(key, tuple) else (key,)
        if not names or not all(isinstance(name, str) for name in names):
            raise TypeError(
                f"A key of prior must be a term's name, a tuple of names, or ... for all the other "
                f"terms; got {key!r}. The columns of an array are named 'x0', 'x1' and so on."
            )
        by_term.append((names, value))
    return rest, tuple(by_term)


def _unknown(design: Design, key: str) -> ValueError:
    terms = [":".join(names) for names in term_columns(design)] if design.formula else design.terms
    remedy = "Leave it out, or use ... (not in quotes) for all the other terms."
    if key.lower() in ("intercept", "1"):
        remedy = "Give the intercept's prior as intercept=lb.Normal(mean, sd)."
    return ValueError(
        f"prior has the key {key!r}, which is neither a term nor a column of the model. Its terms "
        f"are {listed(terms, 20)}. {remedy}"
    )


def block_of(prior: Prior | Normal, columns: Any, standardize: bool | None, **names: Any) -> Block:
    """Return an unscaled block. `Normal` is a ridge prior that is left as it is stated."""
    block = Block(WeaklyInformative(), columns, standardizes(prior, standardize), **names)
    if isinstance(prior, Normal):
        stated = Ridge(scale=prior.scale, mean=prior.mean)
        return replace(block, prior=stated, name="", penalised=False)
    return replace(block, prior=prior, penalised=isinstance(prior, ShrinkagePrior))


def assign(
    by_term: ByTerm, design: Design, standardize: bool | None
) -> tuple[list[Block], Any, Any]:
    """Return the blocks of the entries and smooths, the other terms' columns, and linear parts.

    A smooth's prior is on its rough columns, so its linear ones are in none of these blocks.
    """
    curves, blocks = smooths(design), []
    linear, rough, taken = np.zeros((3, design.width), bool)
    for curve in curves:
        linear[curve.linear] = rough[curve.rough] = True
    for keys, prior in by_term:
        own = np.zeros(design.width, bool)
        for key in keys:
            if not (found := find_columns(design, key)):
                raise _unknown(design, key)
            if (repeated := (own | taken)[found]).any():
                raise ValueError(
                    f"prior gives {design.terms[found[repeated.argmax()]]!r} a prior twice, the "
                    f"second time under the key {key!r}. Keep one of them."
                )
            own[found] = True
        taken |= own
        if smooth := bool((own & rough).any()):
            own &= ~linear
            smooth = not (own & ~rough).any()
        linear &= ~own
        label = ", ".join(key.strip() for key in keys)
        name = f"sd({label})" if smooth and len(keys) == 1 else f"tau[{label}]"
        names = {"name": name, "label": label, "smooth": smooth}
        blocks.append(block_of(prior, np.flatnonzero(own), standardize, **names))
    for curve in curves:
        if (own := curve.rough[~taken[curve.rough]]).size:
            blocks.append(Block(Ridge(), own, True, f"sd({curve.name})", curve.name, smooth=True))
    return blocks, np.flatnonzero(~(taken | rough | linear)), np.flatnonzero(linear)


def arrange(rest: Block, others: list[Block], linear: Any) -> list[Block]:
    """Return all the blocks: one flat one first, if there is any, then that of the other terms.

    The smooths' `linear` columns join the other terms, unless those are shrunk.
    """
    if rest.invariant:
        label = LINEAR if linear.size and not rest.columns.size else rest.label
        rest = replace(rest, columns=np.union1d(rest.columns, linear), label=label)
    elif linear.size:
        others = [*others, block_of(WeaklyInformative(), linear, None, name="", label=LINEAR)]
    blocks = [rest] * bool(rest.columns.size or not others) + others
    if len(flat := [block for block in blocks if not block.prior.proper]) > 1:
        columns = np.sort(np.concatenate([block.columns for block in flat]))
        flat = [replace(flat[0], columns=columns, label=", ".join(block.label for block in flat))]
    blocks = flat + [block for block in blocks if block.prior.proper]
    if len(blocks) == 1 and blocks[0].invariant:
        return [replace(blocks[0], name="tau", penalised=blocks[0].prior.proper)]
    # A penalty on the ordinary terms must not change how smooth the curves are.
    if any(block.penalised and not block.smooth for block in blocks):
        blocks = [replace(block, penalised=False) if block.smooth else block for block in blocks]
    return blocks
