"""Writing predictions: labels with their confidence, or values with their spread.

Until they are written, both are one table of floats, so that one computation gives them. Its first
half has a column for each target, with the values or with each label's position among the classes.
Its second half has their spread or confidence. A missing sample is NaN throughout.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import dask.array as da
import numpy as np
from zarr.abc.store import Store

from dask_dimred.cluster.workers import Place
from dask_dimred.engine.compute.targets import MISSING
from dask_dimred.engine.data.coordinates import IDS, Coordinate, Domain
from dask_dimred.engine.data.subsets import on_domain
from dask_dimred.io.catalog import read_node
from dask_dimred.io.columns import open_column
from dask_dimred.io.embedding import Rows
from dask_dimred.io.inputs import IDS_NAME
from dask_dimred.io.parquet.opening import open_array
from dask_dimred.io.parquet.store import ParquetStore
from dask_dimred.io.xarray import domain_of
from dask_dimred.numerics.blocks import Array

KIND = "predictions"
_TARGET = "target"
_OF_CLASSES, _OF_VALUES = ("label", "confidence"), ("value", "spread")
NAMES = (_TARGET, *_OF_CLASSES, *_OF_VALUES)


def codes_in(columns: Array) -> Array:
    return np.nan_to_num(columns, nan=MISSING).astype(np.int32)


def _labels(known: Sequence[Array], columns: Array) -> Array:
    codes = codes_in(columns).T
    return np.stack([own[at] for own, at in zip(known, codes, strict=True)], axis=1)


def _positions(known: Sequence[Array], labels: Array) -> Array:
    numbers = [{label: at for at, label in enumerate(own[:-1].tolist())} for own in known]
    pairs = zip(numbers, labels.T.tolist(), strict=True)
    found = [[own.get(label, np.nan) for label in column] for own, column in pairs]
    return np.array(found, np.float64).T


@dataclass(frozen=True)
class Targets:
    """What a model predicts.

    Attributes
    ----------
    classes : list of ndarray, or None
        Those of each target. A regressor has none.
    several : bool
        Whether the results have an axis of targets.
    """

    classes: Sequence[Array] | None
    several: bool

    @property
    def names(self) -> tuple[str, str]:
        return _OF_VALUES if self.classes is None else _OF_CLASSES

    @property
    def _stored_labels(self) -> list[Array]:
        """Each target's labels in one type that Zarr holds, and last that of a missing sample."""
        assert self.classes is not None
        kinds = {own.dtype.kind for own in self.classes}
        if "U" in kinds:
            return [np.array([*map(str, own.tolist()), ""], object) for own in self.classes]
        if "f" in kinds:
            return [np.append(own.astype(float), np.nan) for own in self.classes]
        wide = np.uint64 if any(own.dtype == np.uint64 for own in self.classes) else np.int64
        blank = np.iinfo(wide).min or np.iinfo(wide).max
        return [np.append(own.astype(wide), wide(blank)) for own in self.classes]

    def arrays(self, table: da.Array) -> dict[str, da.Array]:
        """Give the two arrays that are stored, by their names."""
        answers, doubts = table[:, : table.shape[1] // 2], table[:, table.shape[1] // 2 :]
        if self.classes is not None:
            known = self._stored_labels
            meta = np.empty((0, 0), known[0].dtype)
            answers = answers.map_blocks(partial(_labels, known), meta=meta)
        both = (own if self.several else own[:, 0] for own in (answers, doubts))
        return dict(zip(self.names, both, strict=True))

    def table(self, arrays: Mapping[str, da.Array]) -> da.Array:
        """Undo `arrays`."""
        answers, doubts = (arrays[at] if self.several else arrays[at][:, None] for at in self.names)
        if self.classes is not None:
            step = partial(_positions, self._stored_labels)
            answers = answers.map_blocks(step, meta=np.empty((0, 0))).astype(doubts.dtype)
        return da.concatenate([answers, doubts], axis=1).rechunk({1: -1})


def open_predictions(store: Store, targets: Targets) -> tuple[da.Array, Domain]:
    """Give the table of a published group, with a row for each place of its samples' domain."""
    if isinstance(store, ParquetStore):
        table, ids = {at: open_array(store, at) for at in targets.names}, store.notes.get(IDS_NAME)
        own = ids and Coordinate.of(ids, ["sample"], open_array(store, ids), {})
        named = [replace(own, role=IDS)] if own else []
        return targets.table(table), Domain(["sample"], [store.table.n_rows], named)
    node = read_node(store, targets.names[1])
    assert node is not None
    shape = (-1, node.shape[-1]) if targets.several else (-1,)
    columns = {name: open_column(store, name) for name in targets.names}
    arrays = {name: column.lazy().reshape(shape) for name, column in columns.items() if column}
    whole = domain_of(store, node, list(map(str, node.dimensions)))
    ids = node.attributes.get(IDS_NAME)
    coordinates = [replace(own, role=IDS) if own.name == ids else own for own in whole.coordinates]
    axes = slice(-1 if targets.several else None)
    return targets.table(arrays), Domain(whole.dims[axes], whole.shape[axes], coordinates)


def add_predictions(rows: Rows, table: da.Array, targets: Targets, inputs: Sequence[Place]) -> None:
    """Put a table of predictions into an open publication."""
    arrays = targets.arrays(on_domain(table, rows.samples))
    rows.add_placed(arrays, [_TARGET] * targets.several, inputs)
