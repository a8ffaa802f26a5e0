"""The description that travels with a dask array: where it is from, and what it holds."""

from dataclasses import dataclass, field
from typing import Any

import dask.array as da
import numpy as np
import zarr
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode

from dask_dimred.engine.stored import StoredMatrix, witness_of
from dask_dimred.engine.supplies import DESCRIPTION
from dask_dimred.engine.workers import Witness
from dask_dimred.numerics.blocks import Array


@dataclass(frozen=True, eq=False)
class Features:
    """What the columns are. `fit` records this, and `transform` compares it."""

    names: Array | None = None


@dataclass(frozen=True, eq=False)
class Samples:
    """What the rows are. `transform` hands this on, and `write_embedding` stores it."""

    dimension: str = "sample"
    coordinate: zarr.Array[Any] | None = None


@dataclass(frozen=True, eq=False)
class Source:
    """The description of one matrix.

    Attributes
    ----------
    stored : StoredMatrix or None
        The store, key and chunk layout, if the matrix is exactly a stored array.
    inputs : tuple of Witness
        Every store that is read to compute the matrix.
    """

    stored: StoredMatrix | None = None
    inputs: tuple[Witness, ...] = ()
    features: Features = field(default_factory=Features)
    samples: Samples = field(default_factory=Samples)

    @classmethod
    def of_zarr(cls, array: zarr.Array[Any]) -> "Source":
        stored = StoredMatrix(array)
        return cls(stored, (stored.witness,))


def describe(array: da.Array, source: Source) -> da.Array:
    """Attach a description to an array.

    It is a layer of the graph that no task needs, named after the array. So it survives a copy
    or a pickle, is dropped before anything runs, and no longer applies once an operation has
    made another array of this one.
    """
    name = DESCRIPTION + array.name
    layers = {name: MaterializedLayer({name: DataNode(name, source)}), **array.dask.layers}
    graph = HighLevelGraph(layers, {name: set(), **array.dask.dependencies})
    return da.Array(graph, array.name, array.chunks, meta=array._meta)


def _held_by(graph: HighLevelGraph, name: str) -> object:
    """Give the object in a layer that is one constant."""
    layer = graph.layers.get(name)
    value = layer.get(name) if isinstance(layer, MaterializedLayer) else None
    return value.value if isinstance(value, DataNode) else value


def source_of(array: da.Array) -> Source:
    """Give the description of an array. That of a plain one only lists the stores it reads."""
    own = _held_by(array.dask, DESCRIPTION + array.name)
    if isinstance(own, Source):
        return own
    origin = _held_by(array.dask, f"original-{array.name}")  # of `da.from_zarr`, untouched
    if isinstance(origin, zarr.Array) and origin.ndim == 2 and 0 not in origin.shape:
        return Source.of_zarr(origin)
    inputs: dict[tuple[int, str], Witness] = {}
    for name in array.dask.layers:
        held = _held_by(array.dask, name)
        if isinstance(held, zarr.Array):
            held = Source(inputs=(witness_of(held),))
        if isinstance(held, Source):
            inputs.update({(id(found.store), found.key): found for found in held.inputs})
    return Source(inputs=tuple(inputs.values()))


def features_of(frame: Any) -> Features:
    """Take a data frame's column names, if all are text, as scikit-learn does."""
    names = list(getattr(frame, "columns", ()))
    named = names and all(isinstance(name, str) for name in names)
    return Features(np.array(names, dtype=object) if named else None)
