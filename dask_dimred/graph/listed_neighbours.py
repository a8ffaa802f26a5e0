"""Each row's neighbours, picked from the distances that are listed for it.

A dense row lists its distance to every training row. A sparse one lists those that it stores, and
a stored zero is a distance like any other.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from dask_dimred.errors import InputError
from dask_dimred.neighbors.index import Criterion
from dask_dimred.neighbors.search import Search
from dask_dimred.numerics.blocks import Array, Block, spans, sparse_spans

# How far below 0, against the largest distance, a formula such as `1 - cosine` may round.
_ROUNDING = 1e-5
# An entry while the entries are sorted, in units of a float64.
_COPIES = 3


def nearest_listed(
    block: Block,
    criterion: Criterion,
    numbers: Sequence[int] | None,
    tile: int,
    *,
    own: bool,
    by_entries: bool = False,
) -> sp.csr_array:
    """Keep each row's neighbours, nearest first. Ties go to the lower column.

    Training rows leave out their `own` column, which `numbers` gives. A new row keeps its nearest
    entry even if that lies beyond the radius. `by_entries` is that of `SearchRequest`.
    """
    n, width = block.shape
    nbytes = max(1, tile // _COPIES)
    runs = (
        sparse_spans(block, nbytes, 1) if sp.issparse(block) else spans(n, nbytes // width // 8 + 1)
    )
    found = [(np.empty(0), np.empty(0, np.int64), np.zeros(1, np.int64))]
    for rows in runs if n else ():
        some = None if numbers is None else np.asarray(numbers[rows])
        found.append(_nearest(block[rows], criterion, some, own, by_entries))
    lengths, targets, degrees = map(np.concatenate, zip(*found, strict=True))
    return sp.csr_array((lengths, targets, degrees.cumsum()), block.shape)


def _nearest(
    block: Block, criterion: Criterion, numbers: Array | None, own: bool, by_entries: bool
) -> tuple[Array, Array, Array]:
    (k, radius), n = criterion, block.shape[0]
    rows, columns, values = _candidates(block, criterion)
    _check_signs(rows, columns, values, block.max(), numbers)
    wanted = np.full(n, k or int(not own))
    if own:
        assert numbers is not None
        others = columns != numbers[rows]
        if by_entries and sp.issparse(block):
            wanted += np.bincount(rows[~others], minlength=n) == 0
        rows, columns, values = rows[others], columns[others], values[others]
    counts = np.bincount(rows, minlength=n)
    _check_counts(counts, wanted, numbers, own)

    values = values.astype(np.float64).clip(0)
    order = np.lexsort((columns, values, rows))
    ranks = np.arange(rows.size) - np.repeat(counts.cumsum() - counts, counts)
    near = ranks < np.repeat(wanted, counts)
    if radius is not None:
        near |= values[order] <= radius
    kept = order[near]
    return values[kept], columns[kept], np.bincount(rows[kept], minlength=n)


def _candidates(block: Block, criterion: Criterion) -> tuple[Array, Array, Array]:
    """Give the rows, columns and values of some entries, among which are the neighbours."""
    if sp.issparse(block):
        entries = block.tocoo()
        return entries.row, entries.col, entries.data
    last = min(criterion.k, block.shape[1] - 1)  # one more than k, for the row itself
    reach = np.partition(block, last, axis=1)[:, last, None]
    rows, columns = np.nonzero(block <= np.maximum(reach, criterion.radius or 0))
    return rows, columns, block[rows, columns]


def _named(numbers: Array | None, row: int) -> str:
    return "A row of X" if numbers is None else f"Row {numbers[row]} of X (counting from 0)"


def _check_signs(
    rows: Array, columns: Array, values: Array, largest: float, numbers: Array | None
) -> None:
    if (negative := values < -_ROUNDING * max(float(largest), 1)).any():
        at = negative.argmax()
        raise InputError(
            f"{_named(numbers, rows[at])} has {values[at]:g} in column {columns[at]}, and a "
            "precomputed distance cannot be negative. If X holds similarities, convert them to "
            "distances. If it holds features, choose another `metric`."
        )


def _check_counts(counts: Array, least: Array, numbers: Array | None, own: bool) -> None:
    if (counts < least).any():
        row, itself = int((counts - least).argmin()), " apart from itself" * own
        raise InputError(
            f"{_named(numbers, row)} lists {counts[row]:,} neighbour(s){itself}, and the method "
            f"needs {least[row]:,}. Make the graph with more neighbours, or ask for fewer. A "
            "distance of 0, as between equal rows, must be a stored entry."
        )


@dataclass(frozen=True)
class ListedSearch(Search):
    """Stands in for a search, where the queries are what `nearest_listed` has kept of new rows."""

    def answer(
        self, queries: Block, own: Array | None = None, positions: Array | None = None
    ) -> tuple[Block, ...]:
        if self.criterion.radius is not None:
            return (queries,)
        shape = queries.shape[0], self.criterion.k
        return queries.data.reshape(shape), queries.indices.astype(np.int64).reshape(shape)
