"""Betweenness: how many of the shortest paths from some sources lead through each row."""

from functools import partial

import numpy as np

from dask_dimred.cluster.tasks import for_each
from dask_dimred.graph.shortest_paths import groups_of_searches
from dask_dimred.graph.symmetric import SymmetricGraph, WholeGraph
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.graph import add_betweenness

_Counted = tuple[Array, Array]


def most_between(
    graph: SymmetricGraph, sources: Array, others: Array, closed: Array, count: int
) -> tuple[Array, Array]:
    """Give the `count` open positions of highest betweenness, in a connected graph.

    Also give the path lengths from each source to the sources, and then to the `others`.
    """
    step = partial(_count, WholeGraph(graph.table), closed, np.concatenate([sources, others]))
    groups = groups_of_searches(sources.size, graph.n_rows)
    total = for_each("count-betweenness", step, list(zip(groups))).merged(_add)
    highest = total.then("highest-betweenness", partial(_highest, closed, count))
    return highest.run(lazy=graph.table.lazy)[0]


def _count(whole: WholeGraph, closed: Array, wanted: Array, group: slice) -> _Counted:
    graph, lengths = whole.adjacency, []
    found, counts = np.empty(graph.starts.size - 1), np.zeros(graph.starts.size - 1, np.float32)
    for source in wanted[group].tolist():
        add_betweenness(graph, source, closed, found, counts)
        lengths.append(found[wanted])
    return counts, np.array(lengths)


def _add(first: _Counted, second: _Counted) -> _Counted:
    return first[0] + second[0], np.vstack([first[1], second[1]])


def _highest(closed: Array, count: int, _: int, counted: _Counted) -> _Counted:
    counts = counted[0].copy()
    counts[closed] = 0
    return np.argpartition(counts, -count)[-count:].copy(), counted[1]
