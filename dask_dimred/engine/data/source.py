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

from dask_dimred.cluster import notices
from dask_dimred.cluster.layers import DESCRIPTION
from dask_dimred.cluster.workers import StoreSignature
from dask_dimred.engine.data.coordinates import Domain
from dask_dimred.engine.data.features import Features
from dask_dimred.engine.data.preprocessing.recipe import Preprocessing
from dask_dimred.engine.data.readers.decoding import Decoder
from dask_dimred.engine.data.readers.dense import DenseMatrix
from dask_dimred.engine.data.readers.inventory import in_store, label_of
from dask_dimred.engine.data.samples import Samples
from dask_dimred.engine.data.stored import StoredMatrix, signature_of
from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.extent import Extent
from dask_dimred.private_names import meta_of, origin_layer
from dask_dimred.storage.unlisted import readable

# Starts the name of an array with steps. `persist` keeps the name, and drops the description.
PREPARED = "read-and-prepare"
WEIGHTED = f"{PREPARED}-weighted"


@dataclass(frozen=True, eq=False)
class Source:
    """The description of one matrix.

    Attributes
    ----------
    stored : StoredMatrix or None
        What reads the matrix, if no Dask operation is needed for that.
    inputs : tuple of StoreSignature
        Every store that is read to compute the matrix.
    recipe : Preprocessing or None
        How it was opened. A plain array has none.
    raw : StoredMatrix, array or None
        Its rows before the steps of the recipe, if that has any.
    prepared : bool
        Whether it was computed from a matrix that had such steps.
    history : tuple of dict
        A description of each estimator that it comes from.
    decoder : Decoder or None
        That of a DataArray, with which stored values can still be marked as missing.
    weighted : bool
        Whether it was computed from weighted features, of which there is no record any more.
    rescaled, weights
        Whether it is another matrix with each feature shifted and scaled, and the weights of that.
    absent_features, own_climatology
        The options of `open_matrix` that say how a fitted model is to take these rows.
    stood_in : ndarray of bool, or None
        Which features were absent, and hold a constant in place of data.
    extent : Extent or None
        Where the training rows lie, if these are new rows for a model.
    """

    stored: StoredMatrix | None = None
    inputs: tuple[StoreSignature, ...] = ()
    samples: Samples = field(default_factory=Samples)
    names: Array | None = None
    recipe: Preprocessing | None = None
    raw: Any = None
    prepared: bool = False
    history: tuple[dict[str, Any], ...] = ()
    decoder: Decoder | None = None
    weighted: bool = False
    rescaled: bool = False
    weights: Array | None = None
    absent_features: str = "raise"
    own_climatology: bool = False
    stood_in: Array | None = None
    extent: Extent | None = None

    @classmethod
    def of_zarr(cls, array: zarr.Array[Any]) -> "Source":
        stored = DenseMatrix(in_store(array, readable(array.store)))
        dims = [f"dim_{axis}" for axis in range(1, array.ndim)]
        grid = Domain(dims, array.shape[1:]) if len(dims) > 1 else None
        recipe = Preprocessing.of(Features(stored.shape[1], domain=grid))
        return cls(stored, stored.signatures, Samples(gaps=bool(stored.decoder)), recipe=recipe)

    def of_results(self) -> "Source":
        """Describe what is computed from this matrix, row for row."""
        return Source(inputs=self.inputs, samples=self.samples, history=self.history)


def describe(array: da.Array, source: Source) -> da.Array:
    """Attach a description to an array.

    It is a layer of the graph that no task needs, named after the array. So it survives a copy
    or a pickle, is dropped before anything runs, and no longer applies once an operation has
    made another array of this one.
    """
    notices.listen()  # its holder may compute it without this package
    name = DESCRIPTION + array.name
    layers = {**array.dask.layers, name: MaterializedLayer({name: DataNode(name, source)})}
    graph = HighLevelGraph(layers, {name: set(), **array.dask.dependencies})
    return da.Array(graph, array.name, array.chunks, meta=meta_of(array))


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
    origin = _held_by(array.dask, origin_layer(array))  # of `da.from_zarr`, untouched
    if isinstance(origin, zarr.Array) and origin.ndim == 2 and 0 not in origin.shape:
        if Decoder.of(origin):
            raise InputError(
                f"The values in {label_of(origin)} are packed or masked, which da.from_zarr does "
                "not decode. Open them with open_matrix."
            )
        return Source.of_zarr(origin)
    finder = _search(array.dask)
    names = list(map(str, array.dask.layers))
    prepared = finder.prepared or any(name.startswith(PREPARED) for name in names)
    weighted = any(name.startswith(WEIGHTED) for name in names)
    return Source(inputs=tuple(finder.found.values()), prepared=prepared, weighted=weighted)


class _Finder(cloudpickle.Pickler):
    """Walks objects as a pickle would, to find the Zarr nodes that they hold at any depth."""

    def __init__(self) -> None:
        super().__init__(SimpleNamespace(write=len))
        self.found: dict[tuple[int, str], StoreSignature] = {}
        self.prepared = False

    def persistent_id(self, value: object) -> int | None:
        if isinstance(value, zarr.Array | zarr.Group):
            value = signature_of(value)
        if isinstance(value, StoreSignature):
            self.found[id(value.store), value.key] = value
        elif isinstance(value, Source):
            self.found |= {(id(known.store), known.key): known for known in value.inputs}
            self.prepared |= value.prepared
        elif not isinstance(value, np.ndarray | StoredMatrix | Future):
            return None
        return 0  # look no deeper


def _search(graph: HighLevelGraph) -> _Finder:
    """Find the stores that a graph reads, also inside the wrappers of xarray and anndata."""
    finder = _Finder()
    for name, layer in graph.layers.items():
        if not graph.dependencies[name]:
            # Threads can run what cannot be pickled, such as a function that holds a lock.
            with contextlib.suppress(TypeError, pickle.PicklingError):
                finder.dump(layer)
    return finder
