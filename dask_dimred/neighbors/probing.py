"""Choosing the leaves that a query searches: those with the nearest centres.

Many centres are themselves sorted into groups, and a query looks only in the nearest groups. So
the cost for one row grows far slower than the number of leaves.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from dask_dimred.cluster.tasks import for_each
from dask_dimred.numerics.blocks import Array, Block
from dask_dimred.numerics.search import leaves
from dask_dimred.numerics.search.metric import INNER_PRODUCT, Metric
from dask_dimred.numerics.search.pairs import PRODUCT, for_numba
from dask_dimred.numerics.search.products import centres_of, for_clustering, for_probing
from dask_dimred.numerics.search.scan import EUCLIDEAN, Nearest, Scanner, in_rounds, nearest
from dask_dimred.numerics.search.sketch import sketch
from dask_dimred.storage.tables import Table

# The client leaves a `Prober` of more bytes than this to a task.
MOST_PROBED_IN_CLIENT = 2**26
_MOST_UNGROUPED = 3000
_LEAST_GROUPS_PROBED = 6
# For each leaf that a query probes, it compares about this many centres.
_CENTRES_PER_PROBE = 96


def group_arrays(
    centres: Array, metric: Metric, rng: np.random.Generator, tile_bytes: int
) -> dict[str, Array]:
    """Give the arrays that sort the centres into groups; none if there are few."""
    if len(centres) <= _MOST_UNGROUPED:
        return {}
    size = math.isqrt(len(centres))
    points = for_clustering(centres, metric)
    groups = leaves.by_kmeans(points, np.arange(len(centres)), size, rng, tile_bytes)
    members, sizes = np.concatenate(groups), [group.size for group in groups]
    labels = np.repeat(np.arange(len(groups)), sizes)
    return {
        "group_centres": centres_of(centres[members], labels, len(groups), metric),
        "group_members": members,
        "group_edges": np.cumsum([0, *sizes]),
    }


def prober_bytes(table: Table) -> int:
    layouts = [table.layouts[name] for name in ("centres", "basis") if name in table]
    return sum(2 * layout.shape[0] * layout.row_bytes for layout in layouts)


class Prober:
    """The centres of an index, in memory. Under inner products, the nearest have the largest."""

    def __init__(self, table: Table, tile_bytes: int, metric: Metric = EUCLIDEAN) -> None:
        self._metric = Metric(INNER_PRODUCT) if metric.kind == PRODUCT else EUCLIDEAN
        self.centres, self._tile_bytes = table.read("centres"), tile_bytes
        self._basis = table.read("basis") if "basis" in table else None
        names = ("group_centres", "group_members", "group_edges")
        self._groups = table.read_all(name for name in names if name in table)

    def choose(self, queries: Block, probes: int) -> Array:
        """Give each query's leaves, nearest first. `NO_ROW` pads them."""
        points = for_probing(sketch(queries, self._basis), self._metric)
        if not self._groups:
            return nearest(points, self.centres, probes, self._tile_bytes, self._metric).ids
        centres, members, edges = self._groups
        wanted = math.ceil(_CENTRES_PER_PROBE * probes * len(centres) / len(members))
        count = min(len(centres), max(_LEAST_GROUPS_PROBED, wanted))
        found = Nearest(len(points), probes)
        scanner = Scanner(self._metric, for_numba(points), found, self._tile_bytes)
        probing = for_probing(points, self._metric)
        for groups in in_rounds(
            nearest(probing, centres, count, self._tile_bytes, self._metric).ids
        ):
            for group, who in groups.items():
                own = members[edges[group] : edges[group + 1]]
                scanner.scan(who, self.centres[own], own)
        return found.ids


def _choose(table: Table, tile_bytes: int, metric: Metric, queries: Block, probes: int) -> Array:
    return Prober(table, tile_bytes, metric).choose(queries, probes)


def chooser_for_client(
    table: Table, tile_bytes: int, metric: Metric
) -> Callable[[Block, int], Array]:
    """Give `Prober.choose`, which is called in a task if the centres are many."""
    if prober_bytes(table) <= MOST_PROBED_IN_CLIENT:
        return Prober(table, tile_bytes, metric).choose
    choose = partial(_choose, table, tile_bytes, metric)
    return lambda *asked: for_each("choose-leaves", choose, [asked]).run(lazy=table.lazy)[0]
