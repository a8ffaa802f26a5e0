"""The layout of all rows, in rounds of a few epochs over the partitions of the graph.

In a round, a task moves its partition's rows. It sees its halo as the last round left it, and for
the pushes a pool of rows that were then drawn from all partitions. So no task waits for another,
and the order in which they run changes nothing.
"""

import logging
import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from dask_dimred.cluster.progress import as_one
from dask_dimred.engine.compute.stages import Stage
from dask_dimred.engine.fit.checkpoints import checkpointed
from dask_dimred.graph.fit import GraphFit
from dask_dimred.graph.partitions import VALUES, FuzzyGraph, RowValues, Sizes, Update, run_round
from dask_dimred.manifold.umap.coarse import UNREACHED, CoarseGraph
from dask_dimred.numerics.blocks import Array, even, ranges
from dask_dimred.numerics.manifold.forces import Descent
from dask_dimred.storage.scratch import new_files
from dask_dimred.storage.tables import Table

logger = logging.getLogger(__name__)

_EPOCHS_IN_A_ROUND, _MOST_ROUNDS = 5, 40
_POOL_ROWS, _POOL_VALUES = 2**15, 2**19
# The sides of the boxes about a group's place in which its rows start, and the components that go
# with it.
_JITTER, _BESIDE = 0.1, 3.0


@dataclass(frozen=True)
class Layout:
    """The rows' places in units of the spread, and a `pool` of those of some random rows."""

    places: RowValues
    pool: Array

    @property
    def centre(self) -> Array:
        return np.median(self.pool, axis=0)


@dataclass(frozen=True)
class Scores:
    """A layout as users get it, and as `in_row_order` takes it: about the origin, and to scale."""

    table: Table
    centre: Array
    spread: float

    @property
    def batches(self) -> list[slice]:
        return ranges(np.diff(self.table.layouts[VALUES].edges).tolist())

    def scores(self, positions: slice) -> Array:
        places = self.table.read(VALUES, positions.start, positions.stop)
        return self.spread * (places.astype(np.float64) - self.centre)


def as_scores(layout: Layout, spread: float) -> Scores:
    return Scores(layout.places.table, layout.centre, spread)


def epochs_by_round(sizes: Sizes, descent: Descent) -> list[slice]:
    if sizes.count == 1:
        return []
    most = max(_EPOCHS_IN_A_ROUND, math.ceil(descent.n_epochs / _MOST_ROUNDS))
    return ranges(even(descent.n_epochs, most))


def lay_out(
    fit: GraphFit,
    graph: Stage[FuzzyGraph],
    coarse: Stage[CoarseGraph],
    nodes: Stage[Array],
    width: int,
    descent: Descent,
) -> Stage[Layout]:
    """Declare the stage that puts each row at its node of the coarse graph, and then the rounds."""
    sizes = Sizes(fit)
    rounds = epochs_by_round(sizes, descent)
    # A run that can resume keeps all rounds until its end. Any other keeps two.
    stored = sizes.stored(width) * (1 + len(rounds) if fit.matrix.lazy else 2)
    pool = 16 * min(_POOL_VALUES, width * min(_POOL_ROWS, fit.n_rows))
    cost = sizes.cost(sizes.rounds(1 + len(rounds)), width, stored, pool)
    return Stage("lay-out", _lay_out, fit, graph, coarse, nodes, descent, rounds, cost=cost)


@as_one("lay-out")
def _lay_out(
    fit: GraphFit,
    graph: FuzzyGraph,
    coarse: CoarseGraph,
    nodes: Array,
    descent: Descent,
    rounds: list[slice],
) -> Layout:
    share = min(_POOL_ROWS, _POOL_VALUES // nodes.shape[1]) / fit.n_rows
    start = partial(_at_nodes, coarse.members, nodes, share, fit.seed)
    layout = checkpointed("round", partial(_round, graph, start, None))
    for number, epochs in enumerate(rounds, 1):
        logger.info("lay-out: round %d of %d", number, len(rounds))
        before = layout.places
        move = partial(_move, graph, descent, epochs, layout.pool, share, fit.seed)
        layout = checkpointed("round", partial(_round, graph, move, before))
        before.table.files.close()
    return layout


def _round(graph: FuzzyGraph, update: Update, before: RowValues | None) -> Layout:
    places, drawn = run_round("lay-out", graph, update, before, new_files(lazy=graph.table.lazy))
    return Layout(places, np.concatenate(drawn))


def _with_draw(places: Array, share: float, rng: np.random.Generator) -> tuple[Array, Array]:
    count = min(len(places), math.ceil(share * len(places)))
    return places, places[rng.choice(len(places), count, replace=False)]


def _at_nodes(
    members: RowValues | None, nodes: Array, share: float, seed: int, number: int
) -> tuple[Array, Array]:
    rng, places = np.random.default_rng([seed, 23, number]), nodes
    if members:
        groups, distances = members.of(number).T
        places, apart = nodes[groups.astype(np.int64)], distances >= UNREACHED
        # Small components hardly push each other, so two that started together would stay so.
        turns = np.outer(distances[apart], np.random.default_rng([seed, 26]).random(nodes.shape[1]))
        places[apart] += _BESIDE * (turns % 1 - 0.5)
        places += _JITTER * (rng.random(places.shape, np.float32) - 0.5)
    return _with_draw(places, share, rng)


def _move(
    graph: FuzzyGraph,
    descent: Descent,
    epochs: slice,
    pool: Array,
    share: float,
    seed: int,
    number: int,
    places: Array,
) -> tuple[Array, Array]:
    edges, rng = graph.read(number), np.random.default_rng([seed, 24, epochs.start, number])
    descent.run(places, edges, pool.copy(), epochs, rng)  # a read-only pool would compile anew
    return _with_draw(places[: edges.starts.size - 1], share, rng)
