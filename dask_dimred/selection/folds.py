"""Folds for cross-validation, which share each class evenly and are never gathered."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from dask_dimred import settings
from dask_dimred.cluster.shared_tables import as_array
from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.targets import MISSING, TARGETS
from dask_dimred.engine.data.source import Source, describe, source_of
from dask_dimred.numerics.blocks import Array, Block
from dask_dimred.private_names import meta_of
from dask_dimred.storage.tables import Layout, Table, end_to_end, write_segment
from dask_dimred.supervised.labels import Labels


def _deal(table: Table, count: int, share: float, seed: int, segment: int) -> dict[str, Layout]:
    codes, rng = table.segment(TARGETS, segment)[:, 0], np.random.default_rng([seed, 30, segment])
    folds = np.empty(codes.size, np.int32)
    folds[np.lexsort((rng.random(codes.size), codes))] = (np.arange(codes.size) + segment) % count
    folds[codes == MISSING] = MISSING
    arrays = {"folds": folds, "codes": codes, "tested": rng.random(codes.size) < share}
    return write_segment(table.files, segment, arrays)


def _pick(block: Block, chosen: Array) -> Block:
    return block[np.flatnonzero(chosen)]


def _count(chosen: Array) -> Array:
    return chosen.sum(keepdims=True)


@dataclass(frozen=True)
class Folds:
    """The rows, and arrays that line up with them. A row with no label is in no fold."""

    X: Any
    folds: Any
    codes: Any
    tested: Any

    @classmethod
    def deal(cls, X: Any, labels: Labels, count: int, most_tested: int, seed: int) -> "Folds":
        """Share out the rows, and mark about `most_tested` of each fold to be classified."""
        table, share = labels.table, most_tested * count / labels.n_labelled
        deal, segments = partial(_deal, table, count, share, seed), range(labels.per_segment.size)
        dealt = for_each("deal-folds", deal, list(zip(segments))).run(lazy=table.lazy)
        table = Table(table.files, end_to_end(dealt))
        arrays = [
            as_array(table, name, settings.block_size()) for name in ("folds", "codes", "tested")
        ]
        if table.lazy:
            arrays = [array.rechunk(X.chunks[:1], method="tasks") for array in arrays]
        return cls(X, *arrays)

    def _select(self, chosen: Any) -> tuple[Any, Any]:
        if not isinstance(self.X, da.Array):
            return _pick(self.X, chosen), self.codes[chosen]
        heights = chosen.map_blocks(_count, chunks=(1,), dtype=np.int64).compute()
        how = {"adjust_chunks": {"i": tuple(heights.tolist())}, "align_arrays": False}
        rows, codes = (
            da.blockwise(_pick, axes, array, axes, chosen, "i", meta=meta_of(array), **how)
            for array, axes in ((self.X, "ij"), (self.codes, "i"))
        )
        return describe(rows, Source(inputs=source_of(self.X).inputs)), codes

    def training(self, fold: int) -> tuple[Any, Any]:
        """Give the rows outside a fold, and their classes."""
        return self._select((self.folds != fold) & (self.folds != MISSING))

    def test(self, fold: int) -> tuple[Any, Any]:
        return self._select((self.folds == fold) & self.tested)
