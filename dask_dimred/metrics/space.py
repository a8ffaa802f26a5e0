"""Exact questions from some sample rows to all rows of a matrix. Each takes a pass."""

import contextlib
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from dask_dimred.cluster.budget import current_budget
from dask_dimred.cluster.workers import check_cluster
from dask_dimred.engine.compute.copying import oriented
from dask_dimred.engine.compute.passes import compute_groups, count_rows
from dask_dimred.engine.compute.reductions import PARTIALS_ALIVE, Reduction
from dask_dimred.engine.compute.sampling import resolve_seed, sample_indices, take_rows
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.engine.data.places import Places
from dask_dimred.engine.fit.running import run
from dask_dimred.errors import InputError, LeftOutWarning, warn
from dask_dimred.neighbors.choice import USUAL_ENTRIES
from dask_dimred.numerics.blocks import Array, Block, from_arrays, spans, to_arrays
from dask_dimred.numerics.search import nndescent
from dask_dimred.numerics.search.metric import Metric, resolve_metric
from dask_dimred.numerics.search.pairs import NumbaRows, for_numba
from dask_dimred.numerics.search.scan import Nearest, Ranks, Scanner, nearer_half, without_own
from dask_dimred.parameters import check_count, check_seed

Tiles = Iterator[tuple[Block, Array]]


def _on_block(
    step: Callable[..., Any],
    metric: Metric,
    tile_bytes: int,
    block: Block,
    rows: slice,
    **given: Any,
) -> Any:
    """Call `step(metric, tile_bytes, queries, tiles, ...)`, with the block in prepared tiles."""
    queries = from_arrays([given.pop(name) for name in sorted(given) if name.startswith("query")])
    numbers, entries = np.arange(rows.start, rows.stop), block.size / max(1, block.shape[0])
    height = max(1, tile_bytes // metric.row_bytes(block.shape[1], entries))
    tiles = (
        (metric.prepare(block[at], numbers[at]), numbers[at]) for at in spans(numbers.size, height)
    )
    return step(metric, tile_bytes, for_numba(queries), tiles, **given)


def _nearest(
    shape: tuple[int, int], metric: Metric, tile_bytes: int, Q: NumbaRows, tiles: Tiles
) -> tuple[Array, Array]:
    found = Nearest(*shape)
    for rows, numbers in tiles:
        Scanner(metric, Q, found, tile_bytes).scan(np.arange(shape[0]), rows, numbers)
    return found.limits, found.ids


def _distances(metric: Metric, tile_bytes: int, Q: NumbaRows, tiles: Tiles, ids: Array) -> Array:
    found = np.zeros(ids.shape)
    for rows, numbers in tiles:
        here = (numbers[0] <= ids) & (ids <= numbers[-1])
        who = np.ascontiguousarray(here.nonzero()[0])
        found[here] = nndescent.measure(metric, Q, who, for_numba(rows), ids[here] - numbers[0])
    return found


def _counts(
    metric: Metric, tile_bytes: int, Q: NumbaRows, tiles: Tiles, marks: Array, ids: Array
) -> Array:
    ranks = Ranks(marks, ids)
    for rows, numbers in tiles:
        Scanner(metric, Q, ranks, tile_bytes).scan(np.arange(len(ids)), rows, numbers)
    return ranks.counts


class Space:
    """A matrix under a metric, and its prepared rows `sample` with the row numbers `chosen`."""

    def __init__(self, matrix: Matrix, metric: Metric, chosen: Array, k: int) -> None:
        self.n_rows, self.chosen, self.k = count_rows(matrix), chosen, k
        budget = current_budget(lazy=matrix.lazy, threaded=True)
        row_bytes = metric.row_bytes(matrix.n_features, min(matrix.n_features, USUAL_ENTRIES))
        self._partial_bytes = 16 * chosen.size * (k + 1)
        reserve = 2 * (chosen.size * row_bytes + PARTIALS_ALIVE * self._partial_bytes)
        self._grid = oriented(matrix, budget, "rows", reserve)
        taken = run(take_rows(self._grid, chosen), budget, matrix)
        if taken.left_out.size:
            warn(
                f"{taken.left_out.size:,} column(s) are NaN in every row, and were left out: "
                f"{Places.of(matrix).columns(taken.left_out)}. If that is a mask such as land, all "
                "is well.",
                LeftOutWarning,
            )
        self.metric = metric.fitted(taken.rows, chosen, taken.left_out)
        self.sample = self.metric.prepare(taken.rows, chosen)

    def _pass(self, name: str, step: Any, merge: Any, **operands: Array) -> Any:
        operands |= {f"query{i}": part for i, part in enumerate(to_arrays(self.sample))}
        step = partial(_on_block, step, self.metric, self._grid.budget.tile)
        reduction = Reduction(name, step, merge, self._partial_bytes, operands, "rows")
        return compute_groups(self._grid, reduction, [self._grid.regions], self.metric.left_out)[0]

    def nearest(self) -> Array:
        """Give the row numbers of each sample row's k nearest others."""
        step = partial(_nearest, (self.chosen.size, self.k + 1))
        distances, ids = self._pass("sample-neighbours", step, nearer_half)
        return without_own(distances, ids, self.chosen)[1]

    def ranks(self, ids: Array) -> Array:
        """Give the places, from 1 and ascending, of the rows `ids` among a sample row's others."""
        ids = np.column_stack([self.chosen, ids])
        marks = self._pass("sample-distances", _distances, operator.add, ids=ids)
        order = np.lexsort((ids, marks))
        marks, ids = (np.take_along_axis(values, order, axis=1) for values in (marks, ids))
        before = self._pass("sample-ranks", _counts, operator.add, marks=marks, ids=ids)
        own = ids == self.chosen[:, None]
        return (before + 1 - own.cumsum(axis=1))[~own].reshape(len(ids), -1)


@contextlib.contextmanager
def opened(*data: tuple[Any, str]) -> Iterator[list[tuple[Matrix, Metric]]]:
    """Check matrices of the same rows, each with the name of its metric, and count the rows."""
    with contextlib.ExitStack() as stack:
        found = []
        for X, name in data:
            matrix = stack.enter_context(as_matrix(X))
            shape = matrix.dtype, matrix.n_features
            found.append((matrix, resolve_metric(name, 2, *shape, sparse=matrix.sparse)))
            if matrix.lazy:
                check_cluster(matrix.source.inputs)
        first, *others = (count_rows(matrix) for matrix, _ in found)
        if others and others != [first]:
            raise InputError(
                f"X has {first:,} rows and X_embedded has {others[0]:,}. Pass the embedding of "
                "the same rows, in the same order."
            )
        yield found


def choose_rows(n_rows: int, sample_size: int, random_state: Any) -> Array:
    check_count("sample_size", sample_size)
    check_seed(random_state)
    if min(n_rows, sample_size) < 3:
        raise InputError(
            f"A measure needs 3 rows or more, and has {n_rows} with sample_size={sample_size}. "
            "Give more."
        )
    return sample_indices(n_rows, sample_size, resolve_seed(random_state))
