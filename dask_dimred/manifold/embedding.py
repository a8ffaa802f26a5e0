"""The embedding of the training rows, which is kept in a table in the rows' order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dask_dimred import settings
from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.tasks import Tasks, for_each
from dask_dimred.engine.compute.shuffle import read_piece, write_piece
from dask_dimred.neighbors.index import Index
from dask_dimred.numerics.blocks import Array
from dask_dimred.storage.scratch import Files
from dask_dimred.storage.tables import Layout, Table, end_to_end, write_segment

EMBEDDING = "embedding"


def _write(files: Files, segment: int, result: tuple[Array]) -> dict[str, Layout]:
    return write_segment(files, segment, {EMBEDDING: result[0]})


def store(tasks: Tasks, files: Files, *, lazy: bool) -> Table:
    """Keep what the tasks give: each the scores of the next rows, alone in a tuple."""
    segments = tasks.then("keep-embedding", partial(_write, files)).run(lazy=lazy)
    return Table(files, end_to_end(segments))


@dataclass(frozen=True)
class _Sorter:
    index: Index
    files: Files
    chunk: int

    @property
    def n_chunks(self) -> int:
        return -(-self.index.n_rows // self.chunk)

    def send(self, scores_of: Callable[[slice], Array], positions: slice) -> Array:
        ids = self.index.table.read("ids", positions.start, positions.stop)
        scores, name = scores_of(positions), f"scores.{positions.start}"
        narrow = scores.astype(self.index.result_type)
        write_piece(self.files, name, ids // self.chunk, self.n_chunks, [ids, narrow])
        return np.array([(scores**2).sum(axis=0), (scores**4).sum(axis=0)])

    def collect(self, starts: Sequence[int], chunk: int) -> tuple[Array]:
        pieces = filter(None, (read_piece(self.files, f"scores.{at}", chunk) for at in starts))
        ids, scores = map(np.concatenate, zip(*pieces, strict=True))
        return (scores[np.argsort(ids)],)


def from_positions(
    index: Index,
    scores_of: Callable[[slice], Array],
    parts: Sequence[slice],
    k: int,
    budget: Budget,
    files: tuple[Files, Files],
) -> tuple[Table, Array]:
    """Keep scores that come in the index's order, part by part. `files` are working and kept ones.

    Also give the sums of each component's squares, and of its fourth powers.
    """
    lazy = index.table.lazy
    chunk = max(1, min(settings.block_size(), budget.task // 8) // (8 + 8 * k))
    sorter = _Sorter(index, files[0], chunk)
    sent = for_each("place-rows", partial(sorter.send, scores_of), list(zip(parts)))
    with np.errstate(over="ignore"):
        sums = np.sum(sent.run(lazy=lazy), axis=0)
    collect = partial(sorter.collect, [part.start for part in parts])
    collected = for_each("restore-order", collect, list(zip(range(sorter.n_chunks))))
    return store(collected, files[1], lazy=lazy), sums
