"""Cutting the rows of one segment into leaves of nearby rows."""

import math

import numpy as np
import scipy.sparse as sp

from dask_dimred.numerics.blocks import Array, Block, spans
from dask_dimred.numerics.search import kmeans
from dask_dimred.numerics.search.pairs import ABSOLUTE, compiled, for_numba, frozen, measure_pairs

# A leaf this many times the wanted size is split again.
_OVERSIZE = 3


@compiled
def _weighted_sums(rows: Array, weights: Array) -> Array:
    """Multiply as `@` does, except that BLAS may round equal rows differently."""
    sums = np.empty(len(rows))
    for i in range(len(rows)):
        row, total = rows[i], 0.0
        for c in range(row.size):
            total += row[c] * weights[c]
        sums[i] = total
    return sums


def _keys(rows: Block) -> Array:
    """Give numbers that are equal for equal rows, and seldom for others."""
    weights = np.random.default_rng(0).random(rows.shape[1])
    return rows @ weights if sp.issparse(rows) else _weighted_sums(frozen(rows), weights)


def matches(rows: Block, known: Block) -> Array:
    """Give the position of each row among the `known` ones, or -1."""
    keys, known_keys = _keys(rows), _keys(known)
    order = np.argsort(known_keys)
    found = order[np.searchsorted(known_keys, keys, sorter=order) % order.size]
    alike = np.flatnonzero(known_keys[found] == keys)
    equal = alike[
        measure_pairs(ABSOLUTE, for_numba(rows), alike, for_numba(known), found[alike]) == 0
    ]
    positions = np.full(rows.shape[0], -1)
    positions[equal] = found[equal]
    return positions


def repeats(rows: Block, least: int) -> list[Array]:
    """List the positions, ascending, of each row that occurs `least` times or more."""
    keys = _keys(rows)
    values, counts = np.unique(keys, return_counts=True)
    groups, X = [], for_numba(rows)
    for key in values[counts >= least]:
        alike = np.flatnonzero(keys == key)
        equal = alike[measure_pairs(ABSOLUTE, X, alike, X, np.full_like(alike, alike[0])) == 0]
        if equal.size >= least:
            groups.append(equal)
    return groups


def in_order(members: Array, size: int) -> list[Array]:
    return [members[span] for span in spans(members.size, size)]


def by_kmeans(
    points: Array, members: Array, size: int, rng: np.random.Generator, tile_bytes: int
) -> list[Array]:
    """Cut the `members` of `points` into leaves of about `size`."""
    leaves, waiting = [], [members] if members.size else []
    while waiting:
        members = waiting.pop()
        own = points if members.size == len(points) else points[members]
        centres = kmeans.train(own, math.ceil(members.size / size), rng, tile_bytes)
        labels = kmeans.assign(own, centres, tile_bytes)
        ends = np.bincount(labels).cumsum()[:-1]
        for leaf in np.split(members[np.argsort(labels, kind="stable")], ends):
            if leaf.size <= _OVERSIZE * size:
                leaves.append(leaf)
            elif leaf.size < 0.99 * members.size:
                waiting.append(leaf)
            else:  # k-means cannot tell these apart
                leaves.extend(in_order(leaf, size))
    return [leaf for leaf in leaves if leaf.size]


def by_halving(centres: Array) -> Array:
    """Order points so that any run of them is compact: halve them along their length, and so on."""
    if len(centres) < 3:
        return np.arange(len(centres))
    offsets = centres - centres.mean(axis=0, dtype=np.float64)
    farthest = offsets[(offsets**2).sum(axis=1).argmax()]
    # The mean of the points on its side lies nearer to the first principal axis than it does.
    direction = offsets[(offsets * farthest).sum(axis=1) >= 0].sum(axis=0)
    halves = np.array_split(np.argsort((offsets * direction).sum(axis=1), kind="stable"), 2)
    return np.concatenate([half[by_halving(centres[half])] for half in halves])
