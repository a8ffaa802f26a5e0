"""The description that travels with a dask array: where it is from, and what it holds."""

import contextlib
import pickle
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import cloudpickle
import dask.array as da
import numpy as np
import zarr
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode
from distributed import Future

from dask_dimred.engine.absence import label_of
from dask_dimred.engine.readers.decoding import Decoder
from dask_dimred.engine.readers.dense import DenseMatrix
from dask_dimred.engine.stored import StoredMatrix, witness_of
from dask_dimred.engine.supplies import DESCRIPTION
from dask_dimred.engine.workers import Witness
from dask_dimred.errors import InputError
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
        stored = DenseMatrix(array)
        return cls(stored, stored.witnesses)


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
        if Decoder.of(origin, label_of(origin)):
            raise InputError(
                f"The values in {label_of(origin)} are packed or masked, which da.from_zarr does "
                "not decode. Open them with open_matrix."
            )
        return Source.of_zarr(origin)
    return Source(inputs=_stores_behind(array.dask))


class _Finder(cloudpickle.Pickler):
    """Walks objects as a pickle would, to find the Zarr nodes that they hold at any depth."""

    def __init__(self) -> None:
        super().__init__(SimpleNamespace(write=len))
        self.found: dict[tuple[int, str], Witness] = {}

    def persistent_id(self, value: object) -> int | None:
        if isinstance(value, zarr.Array | zarr.Group):
            value = witness_of(value)
        if isinstance(value, Witness):
            self.found[id(value.store), value.key] = value
        elif isinstance(value, Source):
            self.found |= {(id(known.store), known.key): known for known in value.inputs}
        elif not isinstance(value, np.ndarray | StoredMatrix | Future):
            return None
        return 0  # look no deeper


def _stores_behind(graph: HighLevelGraph) -> tuple[Witness, ...]:
    """Find the stores that a graph reads, also inside the wrappers of xarray and anndata."""
    finder = _Finder()
    for name, layer in graph.layers.items():
        if not graph.dependencies[name]:
            # Threads can run what cannot be pickled, such as a function that holds a lock.
            with contextlib.suppress(TypeError, pickle.PicklingError):
                finder.dump(layer)
    return tuple(finder.found.values())


def features_of(frame: Any) -> Features:
    """Take a data frame's column names, if all are text, as scikit-learn does."""
    names = list(getattr(frame, "columns", ()))
    named = names and all(isinstance(name, str) for name in names)
    return Features(np.array(names, dtype=object) if named else None)
