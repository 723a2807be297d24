"""The records that the compiled Gibbs sampler needs of the groupings, laid out once."""

from typing import Any

import numpy as np

from linbayes.inference.analytic.groups.elimination import System, prior_gram, spans_of
from linbayes.inference.sampling.groups.kernel import Covariances, Move
from linbayes.models.data.rows import Batch
from linbayes.models.families.hyperpriors import Hyperprior
from linbayes.models.groups.covariances import lkj_powers
from linbayes.models.groups.crossed import by_grouping
from linbayes.models.problem import Problem

_MOST_SMALL = 64
"""Small groupings with up to this many effects in all join every move."""


def covariances_of(problem: Problem) -> tuple[Covariances, Any]:
    """Return the coordinates of the groupings' covariances, and flags for those that are free."""
    groupings, laws = problem.design.groupings, problem.assumptions.group_sds.values()
    entries = [(g, j, j) for g, own in enumerate(groupings) for j in range(len(own.terms))]
    entries += [(g, *pair) for g, own in enumerate(groupings) for pair in own.correlations.values()]
    forms, bounds = np.zeros((len(entries), 6)), np.tile([[1e-150], [np.inf]], len(entries))
    forms[len(laws) :, 0] = [power for own in groupings for power in lkj_powers(own)]
    free = np.ones(len(entries), bool)
    for k, law in enumerate(laws):
        if isinstance(law, Hyperprior):
            forms[k], bounds[:, k] = law.form, (max(law.lower, 1e-150), law.upper)
        else:
            free[k], bounds[:, k] = False, law
    return Covariances(np.array(entries), forms, *np.log(bounds)), free


def interleaved(problem: Problem, batch: Batch) -> Batch:
    """Deal out the rows of the largest grouping's levels in turn.

    A run of one level's rows would make each addition to its sums wait for the one before.
    """
    assert batch.groups is not None
    parts = list(by_grouping(batch.groups, problem.design.shapes))
    codes = parts[np.argmax(problem.design.effect_counts)][0]
    order = codes.argsort(kind="stable")
    ranks = np.arange(len(codes)) - codes[order].searchsorted(codes[order])
    return batch.take(order[ranks.argsort(kind="stable")])


def _move(problem: Problem, batch: Batch, groupings: list[int], sliced: Any) -> tuple[Move, System]:
    """Lay out the move that eliminates the first of the `groupings`."""
    assert batch.groups is not None
    shapes, root = problem.design.shapes, np.sqrt(batch.precisions)[:, None]
    parts = list(by_grouping(batch.groups, shapes))
    (main, *small), ends = groupings, np.cumsum([0, *problem.design.effect_counts])
    (codes, columns), (levels, terms) = parts[main], shapes[main]
    spans = spans_of([shapes[g] for g in small])
    values, places = np.empty((len(codes), 0)), np.empty((len(codes), 0), np.intp)
    for g, (first, _, size) in zip(small, spans, strict=True):
        values = np.hstack([values, root * parts[g][1]])
        places = np.hstack([places, first + size * parts[g][0][:, None] + np.arange(size)])
    width = int(spans[:, 1] @ spans[:, 2]) + problem.size + 1
    # A link is numbered by its level and then its place in the rest.
    met, starts = width * codes[:, None] + places, width * np.arange(levels + 1)
    links = np.unique(met)
    system = System(
        np.empty((terms, terms, levels)),
        np.empty((problem.size + 1, terms, levels)),
        links.searchsorted(starts),
        (links % width).astype(np.uint32),
        np.empty((terms, len(links))),
        np.empty((width, width)),
        prior_gram(problem),
        spans,
    )
    positions = np.concatenate([np.arange(ends[g], ends[g + 1]) for g in (*small, main)])
    unsigned, slots = (
        np.ascontiguousarray(x.T, np.uint32) for x in (places, links.searchsorted(met))
    )
    rows = codes.astype(np.uint32), (root * columns).T.copy(), values.T.copy()
    return Move(*rows, unsigned, slots, np.array(groupings), positions, sliced), system


def moves_of(problem: Problem, batch: Batch, free: Any, owners: Any) -> list[tuple[Move, System]]:
    """Return a move for each large grouping, the largest first.

    `free` flags the scales to move, and `owners` has the grouping of each, or −1. Those of small
    groupings and of none are moved last, where an evaluation costs least.
    """
    sizes = np.array(problem.design.effect_counts)
    order = np.argsort(sizes, kind="stable")
    small = order[:-1][np.cumsum(sizes[order[:-1]]) <= _MOST_SMALL].tolist()
    large = order[len(small) :][::-1].tolist()
    movers = np.where(np.isin(owners, large), owners, large[-1])
    return [_move(problem, batch, [g, *small], np.flatnonzero(free & (movers == g))) for g in large]
