"""A graph that one task can lay out, in which a node is a group of rows that hang together.

Each row joins the nearest of some sampled rows, along the graph's edges. That reads no data, suits
any metric, and keeps the graph's bottlenecks, which the neighbours within a sample would not.
"""

import operator
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp

from dask_dimred.engine.compute.sampling import sample_indices
from dask_dimred.engine.compute.stages import Stage
from dask_dimred.graph.fit import GraphFit
from dask_dimred.graph.partitions import FuzzyGraph, RowValues, Sizes, run_round, write_partition
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.graph import flood
from dask_dimred.numerics.manifold.forces import LEVELS
from dask_dimred.storage.scratch import Files, new_files
from dask_dimred.storage.tables import Table

# About this many of the graph's edges are drawn, to weigh those between the groups.
DRAWN_EDGES = 1_000_000

# A row that no group reaches has a random distance from here to twice this. An edge's length is
# lost in rounding such a number, so all rows of a connected component end with the same one.
UNREACHED = np.float32(2**40)

_MOST_GROUPS, _LEAST_ROWS_IN_A_GROUP = 10_000, 4
_USUAL_ROUNDS, _MOST_ROUNDS = 3, 10
_SETTLED = 0.02


@dataclass(frozen=True)
class CoarseGraph:
    """A graph of one partition, whose nodes are groups of rows.

    Attributes
    ----------
    founders : ndarray
        The position of the row from which each group grew.
    members : RowValues or None
        Each row's group, and its distance from the founder. None if each row is a node.
    """

    graph: FuzzyGraph
    founders: Array
    members: RowValues | None


def count_groups(sizes: Sizes) -> int:
    n = sizes.fit.n_rows
    return n if sizes.count == 1 else min(_MOST_GROUPS, n // _LEAST_ROWS_IN_A_GROUP)


def coarsen(fit: GraphFit, graph: Stage[FuzzyGraph]) -> Stage[CoarseGraph]:
    """Declare the stage that groups the rows. A graph of one partition stays as it is."""
    sizes = Sizes(fit)
    if sizes.count == 1:
        return Stage("group-rows", _as_it_is, graph, fit.n_rows)
    counts, drawn = sizes.rounds(_USUAL_ROUNDS + 1), min(DRAWN_EDGES, 2 * fit.n_rows * fit.k)
    cost = sizes.cost(counts, 2, 2 * sizes.stored(2) + 5 * drawn, 48 * drawn)
    return Stage("group-rows", _coarsen, fit, graph, count_groups(sizes), cost=cost)


def _as_it_is(graph: FuzzyGraph, n: int) -> CoarseGraph:
    return CoarseGraph(graph, np.arange(n), None)


def _coarsen(fit: GraphFit, graph: FuzzyGraph, count: int) -> CoarseGraph:
    n, lazy = fit.n_rows, fit.matrix.lazy
    founders = sample_indices(n, count, [fit.seed, 20])
    grow, members = partial(_grow, graph, founders, fit.seed), None
    for _ in range(_MOST_ROUNDS):
        before = members
        members, moved = run_round("group-rows", graph, grow, before, new_files(lazy=lazy))
        if before:
            before.table.files.close()
            if sum(moved) <= _SETTLED * n:
                break
    assert members is not None

    # A row's weights sum to about this, once the edges that arrive are added to those that leave.
    degree = 1.5 * np.log2(graph.k + 1)
    draw = partial(_draw_edges, graph, count, min(1, DRAWN_EDGES / (degree * n)), fit.seed)
    drawn = members.for_each("link-groups", draw).merged(operator.add).run(lazy=lazy)[0]
    return CoarseGraph(_linked(drawn, degree, members.table.files), founders, members)


def _grow(
    graph: FuzzyGraph, founders: Array, seed: int, number: int, reached: Array | None = None
) -> tuple[Array, int]:
    """Spread the groups through a partition, and count the rows that join or change one."""
    rows, edges = graph.partitions[number], graph.read(number)
    n = rows.stop - rows.start
    if reached is None:
        reached = np.full((max(n, int(edges.targets.max()) + 1), 2), np.inf, np.float32)
        # A component that no group reaches goes with the next founder after one of its rows.
        chances = np.random.default_rng([seed, 25, number]).random(n, np.float32)
        reached[:n, 1] = UNREACHED * (1 + chances)
        following = np.searchsorted(founders, np.arange(rows.start, rows.stop))
        reached[:n, 0] = following.clip(max=founders.size - 1)
        reached[founders[(rows.start <= founders) & (founders < rows.stop)] - rows.start, 1] = 0
    before = reached[:n, 0].copy()
    flood(*edges, reached)
    return reached[:n], int(np.count_nonzero(reached[:n, 0] != before))


def _draw_edges(
    graph: FuzzyGraph, count: int, share: float, seed: int, number: int, reached: Array
) -> sp.csr_array:
    """Count some of a partition's edges, drawn by their weights, between each two groups."""
    starts, targets, weights = graph.read(number)
    chances = np.random.default_rng([seed, 21, number]).random(weights.size, np.float32)
    drawn = np.flatnonzero(chances < weights * np.float32(share / LEVELS))
    ends = reached[np.searchsorted(starts, drawn, "right") - 1], reached[targets[drawn]]
    between = (ends[0][:, 0] != ends[1][:, 0]) & (ends[0][:, 1] + ends[1][:, 1] < UNREACHED)
    a, b = (end[between, 0].astype(np.int32) for end in ends)
    return sp.csr_array((np.ones(a.size, np.int32), (a, b)), (count, count))


def _linked(counts: sp.csr_array, degree: float, files: Files) -> FuzzyGraph:
    """Weigh the edges between groups so that a group is pulled as hard as a row is."""
    counts = counts + counts.T
    shares = sp.diags_array(degree / counts.sum(axis=1).clip(1)) @ counts
    return FuzzyGraph(Table(files, write_partition(files, 0, ((shares + shares.T) / 2).tocsr())))
