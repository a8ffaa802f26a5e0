"""Columns of Parquet files as a matrix.

A row group can only be decoded from its start, and pyarrow puts a million rows in one. So a large
one is decoded once, as a stream, into pieces in scratch storage, and its blocks come from there.
"""

import copy
import hashlib
import itertools
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dask_dimred import settings
from dask_dimred.engine.data.chunk_edges import ChunkEdges
from dask_dimred.engine.data.readers.decoding import Decoder
from dask_dimred.engine.data.stored import StoredMatrix, Unpacking
from dask_dimred.io.parquet.files import BUFFER, File
from dask_dimred.io.parquet.store import ParquetStore
from dask_dimred.io.parquet.vectors import BATCH_BYTES, Stripe, surveyed
from dask_dimred.numerics.blocks import Array, ranges
from dask_dimred.numerics.boxes import Columns, numbers
from dask_dimred.storage.input_file import REMOTE_BUFFERS
from dask_dimred.storage.overlap import overlapped
from dask_dimred.storage.scratch import Scratch

# A row group is large from this many blocks on, and a block is this many pieces.
_LARGE, _PIECES = 3, 8
# Each column that is being read holds a buffer, a page and a dictionary.
_MOST_COLUMNS, _BYTES_PER_COLUMN = 16, 3 * BUFFER
# A footer in memory, for each column of each row group.
_FOOTER_BYTES = 1000

# One folder serves all open inputs, which may be a thousand files.
_folders: weakref.WeakValueDictionary[str, Scratch] = weakref.WeakValueDictionary()
_unpacking_unasked = threading.Lock()


def _scratch() -> Scratch:
    known = _folders.get(settings.scratch())
    _folders[settings.scratch()] = own = known if known and known.is_visible() else Scratch()
    return own


def _regrouped(batches: Iterable[Array], heights: Iterable[int], like: Stripe) -> Iterator[Array]:
    """Yield the same rows in arrays of the given heights."""
    batches, rest = iter(batches), np.empty((0, like.width), like.dtype)
    for height in heights:
        piece, filled = np.empty((height, like.width), like.dtype), 0
        while filled < height:
            rest = rest if len(rest) else next(batches)
            count = min(len(rest), height - filled)
            piece[filled : filled + count], rest = rest[:count], rest[count:]
            filled += count
        yield piece
    next(batches, None)  # at its end, a stream checks that the file has not changed


@dataclass(frozen=True)
class _LargeGroup:
    """A stripe of a large row group, and its copy in pieces of `height` rows."""

    file: File
    rows: range
    stripe: Stripe
    height: int
    scratch: Scratch

    @property
    def _starts(self) -> range:
        return self.rows[:: self.height]

    @property
    def _row_bytes(self) -> int:
        return self.stripe.width * self.stripe.dtype.itemsize

    def _name(self, start: int) -> str:
        own = self.file.stored, self.stripe, self.height
        return f"{hashlib.sha256(repr(own).encode()).hexdigest()[:32]}.{start}"

    @property
    def _is_unpacked(self) -> bool:
        return self.scratch.has(self._name(self._starts[-1]))

    @property
    def disk_bytes(self) -> int:
        needs_none = self.scratch.remote or self._is_unpacked
        return 0 if needs_none else self.nbytes

    @property
    def nbytes(self) -> int:
        return len(self.rows) * self._row_bytes

    def unpack(self) -> None:
        if self._is_unpacked:
            return
        whole = slice(self.rows.start, self.rows.stop)
        heights = (min(self.height, self.rows.stop - start) for start in self._starts)
        pieces = _regrouped(self.stripe.rows(self.file, whole), heights, self.stripe)
        for start, piece in zip(self._starts, pieces, strict=True):
            self.scratch.write(self._name(start), piece.view(np.uint8).ravel().data)

    def _piece(self, start: int, rows: slice) -> Array:
        ends = max(rows.start - start, 0), min(rows.stop - start, self.height)
        data = self.scratch.read(self._name(start), *(at * self._row_bytes for at in ends))
        return np.frombuffer(data, self.stripe.dtype).reshape(-1, self.stripe.width)

    def read(self, rows: slice) -> Iterator[Array]:
        # A pass has tasks that unpack. Dask's own operations on the array have none.
        if not self._is_unpacked:
            if rows.stop - self.rows.start <= _PIECES * self.height:
                return self.stripe.rows(self.file, rows)
            with _unpacking_unasked:
                self.unpack()
        starts = [at for at in self._starts if rows.start - self.height < at < rows.stop]
        calls = ((partial(self._piece, at, rows), self.height * self._row_bytes) for at in starts)
        return overlapped(calls, remote=self.scratch.remote)


class ParquetMatrix(StoredMatrix):
    """Columns of vectors or of numbers, side by side. A null among numbers is NaN."""

    def __init__(self, store: ParquetStore, names: Sequence[str], key: str) -> None:
        self._table, self.signatures = store.table, (store.signature(key),)
        self.label, whole = self.signatures[0].subject, surveyed(store, names)
        self.has_vectors = any(whole.widths.values())
        runs = (names[at : at + _MOST_COLUMNS] for at in range(0, len(names), _MOST_COLUMNS))
        self._stripes = [Stripe({at: whole.widths[at] for at in run}, whole.dtype) for run in runs]
        self._decoder = Decoder.plain(self.label, whole.dtype)
        self.shape, self.dtype = (self._table.n_rows, whole.width), whole.dtype
        self._height = max(
            1, settings.block_size() // (_PIECES * whole.width * self.dtype.itemsize)
        )
        groups = max(file.edges.size for file in self._table.files)
        self._footer_bytes = _FOOTER_BYTES * groups * len(store.columns)
        self._scratch = _scratch() if self._is_large(np.diff(self._table.edges)).any() else None

    def _is_large(self, heights: Array) -> Array:
        return heights > _LARGE * _PIECES * self._height

    def marking(self, missing_values: Sequence[float]) -> "ParquetMatrix":
        marked = copy.copy(self)
        marked._decoder = self._decoder.marking(missing_values)
        marked.dtype = marked._decoder.dtype
        return marked

    def _cut_at(self, rows: Array) -> ChunkEdges:
        d = self.shape[1]
        before = rows * float(d * self.dtype.itemsize)
        return ChunkEdges(rows, np.array([0, d]), before, np.array([0.0, 1.0]))

    def chunk_edges(self, *, patches: bool) -> list[ChunkEdges]:
        edges = self._table.edges
        large = np.flatnonzero(self._is_large(np.diff(edges)))
        pieces = (np.arange(edges[at], edges[at + 1], self._height) for at in large)
        found = [self._cut_at(np.unique(np.hstack([edges, *pieces])))]
        # With too little memory for the other row groups, each is decoded a few times.
        while (tall := np.diff(rows := found[-1].rows) > self._height).any():
            halved = np.union1d(rows, (rows[:-1] + rows[1:])[tall] // 2)
            found.append(replace(self._cut_at(halved), wasteful=True))
        return found

    def footprint(self, block_bytes: float) -> float:
        columns = len(self._stripes[0].widths)
        streaming = (
            4 * BATCH_BYTES
            + REMOTE_BUFFERS * self._table.files[0].stored.remote
            + columns * _BYTES_PER_COLUMN
        )
        streaming += 2 * self._height * self.shape[1] * self.dtype.itemsize * bool(self._scratch)
        copies = 3 if self._decoder else 1
        return copies * block_bytes + min(streaming, 4 * self.nbytes) + self._footer_bytes

    @property
    def nbytes(self) -> float:
        return float(self.shape[0] * self.shape[1] * self.dtype.itemsize)

    def _runs(
        self, rows: slice, stripe: Stripe
    ) -> Iterator[tuple[File, slice, _LargeGroup | None]]:
        """Divide a range of rows among the files, and at the ends of large row groups."""
        for file, own in self._table.parts(rows):
            large = np.flatnonzero(self._is_large(np.diff(file.edges)))
            groups = [slice(*file.edges[at : at + 2].tolist()) for at in large]
            ends = {at for group in groups for at in (group.start, group.stop)}
            inner = sorted(at for at in ends if own.start < at < own.stop)
            for run in itertools.starmap(slice, itertools.pairwise([own.start, *inner, own.stop])):
                group = next((at for at in groups if at.start <= run.start < at.stop), None)
                if group and self._scratch:
                    yield (
                        file,
                        run,
                        _LargeGroup(
                            file,
                            range(group.start, group.stop),
                            stripe,
                            self._height,
                            self._scratch,
                        ),
                    )
                else:
                    yield file, run, None

    def unpacking(self, rows: slice) -> list[Unpacking]:
        stripes = self._stripes if self._scratch else ()
        return [group for stripe in stripes for *_, group in self._runs(rows, stripe) if group]

    def read(self, rows: slice, columns: Columns) -> Array:
        block = np.empty((rows.stop - rows.start, self.shape[1]), self._decoder.given)
        places = ranges([stripe.width for stripe in self._stripes])
        for stripe, place in zip(self._stripes, places, strict=True):
            filled = 0
            for file, run, group in self._runs(rows, stripe):
                for values in group.read(run) if group else stripe.rows(file, run):
                    block[filled : filled + len(values), place] = values
                    filled += len(values)
        whole = isinstance(columns, slice) and columns.stop - columns.start == self.shape[1]
        return self._decoder(block if whole else block[:, numbers(columns)])
