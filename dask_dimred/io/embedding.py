"""Writing the reduced rows."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
import zarr

from dask_dimred.cluster.workers import Place, check_cluster
from dask_dimred.engine.data.coordinates import Domain
from dask_dimred.engine.data.samples import Samples
from dask_dimred.engine.data.scores import COMPONENT
from dask_dimred.engine.data.source import Source, source_of
from dask_dimred.engine.data.stored import check_matrix
from dask_dimred.engine.data.subsets import on_domain
from dask_dimred.engine.fit.provenance import RECORD, described, steps_of
from dask_dimred.errors import InputError
from dask_dimred.io.axes import COMPONENTS, Maps, apart_from, maps_of
from dask_dimred.io.chunk_writer import Values
from dask_dimred.io.inputs import IDS_NAME, SAMPLE_DIMS, STORED_ORDER
from dask_dimred.io.locations import Location, StorageOptions
from dask_dimred.io.map_arrays import RATIO, component_axis, map_arrays, score_labels
from dask_dimred.io.parquet.output import new_output
from dask_dimred.io.precision import float_type, in_type
from dask_dimred.io.publication import Publication
from dask_dimred.numerics.blocks import as_block
from dask_dimred.private_names import meta_of
from dask_dimred.storage import stores

KIND = "embedding"
NAMES = (KIND, COMPONENT, COMPONENTS, RATIO)


def input_addresses(source: Source) -> list[tuple[str, str]]:
    """List the stores behind a matrix, for `Publication` to stay apart from."""
    return [(signature.role, stores.address(signature.store)) for signature in source.inputs]


def input_labels(source: Source) -> list[str]:
    """Name the arrays behind a matrix."""
    return [signature.subject for signature in source.inputs]


def _as_array(Z: Any) -> Any:
    if hasattr(Z, "fit"):
        raise InputError(
            f"Z is the model {type(Z).__name__}, and not its result. Pass what its transform or "
            "fit_transform gives."
        )
    if isinstance(Z, zarr.Array):
        Z = da.from_zarr(Z)
    elif sp.issparse(Z):
        Z = da.from_array(as_block(Z), asarray=False, name=False)
    elif not dask.is_dask_collection(Z):
        Z = as_block(Z)
    elif not isinstance(Z, da.Array):
        raise InputError(f"Z is a lazy {type(Z).__name__}. Pass a 2-D dask array.")
    check_matrix("Z", Z.shape, Z.dtype)
    if Z.ndim != 2:
        raise InputError(f"Z is {Z.ndim}-D. Pass a 2-D array with one row for each sample.")
    return Z


def _is_graph(Z: Any) -> bool:
    """Tell a sparse graph of neighbours from sparse rows of features."""
    if sp.issparse(Z):  # a graph of new rows has equally many entries in each
        counts = np.diff(sp.csr_array(Z).indptr)
        return Z.shape[0] == Z.shape[1] or (Z.shape[0] < Z.shape[1] and np.ptp(counts) == 0)
    if not isinstance(Z, da.Array) or not sp.issparse(meta_of(Z)):
        return False
    if (source := source_of(Z)).recipe:
        return "obsp" in (source.recipe.key or "").split("/")
    return not source.rescaled and (bool(source.history) or Z.shape[0] == Z.shape[1])


def _refuse_graph(Z: Any) -> None:
    """An embedding is dense, so a graph would take a value for every pair of rows."""
    if _is_graph(Z):
        raise InputError(
            f"Z is a sparse matrix of {Z.shape[0]:,} x {Z.shape[1]:,}, as a graph of neighbours "
            "is, and an embedding would store every zero. Write the distances and indices of "
            "kneighbors instead, or use write_anndata or the command `dask-dimred neighbors`."
        )


def grid_mapping(domain: Domain) -> dict[str, str]:
    """Give the attribute by which an array names its map projection, if it has one."""
    return {"grid_mapping": domain.projection.name} if domain.projection else {}


def add_coordinates(output: Publication, domain: Domain) -> dict[str, Any]:
    """Copy coordinates undecoded. Give the attributes that tie an array to them."""
    for each in domain.coordinates:
        if each.name not in output.arrays:  # several variables may share it
            values, attributes = each.for_zarr()
            output.add(each.name, values, each.dims, attributes)
    others = [each.name for each in domain.coordinates if each.name not in domain.dims]
    tied = grid_mapping(domain) | ({"coordinates": " ".join(others)} if others else {})
    return tied | ({IDS_NAME: domain.ids.name} if domain.ids else {})


class Rows:
    """The rows of an open publication, on their own axes. Making one copies their coordinates."""

    def __init__(self, output: Publication, samples: Samples, taken: Collection[str]) -> None:
        self.output, self.samples = output, samples
        if samples.domain:
            output.check_rows(samples.domain)
        self.domain = samples.domain and apart_from(samples.domain, taken)
        self.attributes = add_coordinates(output, self.domain) if self.domain else {}

    def add(self, arrays: Mapping[str, Any], last_dim: str, inputs: Sequence[Place]) -> None:
        """Write 2-D arrays that have these rows."""
        placed = {name: on_domain(own, self.samples) for name, own in arrays.items()}
        self.add_placed(placed, [last_dim], inputs)

    def add_placed(
        self, arrays: Mapping[str, Any], last_dims: Sequence[str], inputs: Sequence[Place]
    ) -> None:
        """Write arrays that have a row for each place of the domain, as `on_domain` gives them."""
        dims, lead = (self.domain.dims, self.domain.shape) if self.domain else (["sample"], None)
        attributes = self.attributes | ({SAMPLE_DIMS: list(dims)} if len(dims) > 1 else {})
        if (stored := self.samples.stored) and list(stored.order) != list(stored.domain.dims):
            attributes[STORED_ORDER] = [list(stored.domain.dims).index(at) for at in stored.order]
        values = {name: Values.of(own, lead) for name, own in arrays.items()}
        self.output.add_together(values, [*dims, *last_dims], attributes, inputs)


def _add_maps(rows: Rows, maps: Maps) -> None:
    rows.attributes |= score_labels(maps.score_units)
    add_coordinates(rows.output, component_axis(len(maps.values)))
    for name, own in map_arrays(maps, rows.domain, NAMES).items():
        tied = add_coordinates(rows.output, own.grid)
        rows.output.add(name, own.values, own.dims, own.attributes | tied)


def add_embedding(
    rows: Rows, Z: Any, source: Source, maps: Maps | None = None, dtype: Any = None
) -> None:
    """Put a 2-D NumPy or dask array into an open publication, after any components."""
    if maps:
        if len(maps.values) != Z.shape[1]:
            raise InputError(
                f"model has {len(maps.values)} components, and Z has {Z.shape[1]} columns. Give "
                "the model that Z comes from."
            )
        _add_maps(rows, maps)
    if math.isnan(Z.size):
        Z = Z.copy().compute_chunk_sizes()
        check_matrix("Z", Z.shape, Z.dtype)
    rows.add({KIND: in_type(Z, float_type(dtype))}, COMPONENT, source.inputs)


def write_embedding(
    Z: Any,
    store: Location,
    *,
    model: Any = None,
    dtype: Any = None,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
) -> None:
    """Compute `Z`, and write it in parallel as "embedding", in a Zarr group or in Parquet.

    Whenever the process is killed, readers find the earlier result, this one, or an error.
    The cost is one pass, or two if the chunk sizes of `Z` are unknown.

    Parameters
    ----------
    Z : dask or NumPy array of shape (n_samples, n_components)
        If it comes straight from `transform` or `fit_transform`, it gets the names, dimensions and
        coordinates of the input's rows. A model's `embedding_` has none.
    store : path, URL or Zarr store
        It must not overlap a store that `Z` is computed from. A name that ends in ".parquet" makes
        a folder of Parquet files, with the rows' ids and coordinates as further columns.
    model : fitted estimator, optional
        If it is linear, its components are written too, as maps on the grid of its features.
        Parquet has no place for those.
    dtype : {"float16", "float32", "float64"}, optional
        The type to store, by default that of `Z`. A value that is too large for it is an error.
    overwrite : bool, default=False
        Replace an earlier embedding. Nothing else is ever replaced.
    storage_options : dict, optional
        Passed to fsspec for a URL.

    Examples
    --------
    >>> store = zarr.storage.MemoryStore()
    >>> write_embedding(da.ones((100, 2), chunks=(30, 2)), store)
    >>> zarr.open(store, mode="r")["embedding"].shape
    (100, 2)
    """
    _refuse_graph(Z)
    dtype = float_type(dtype)
    Z = _as_array(Z)
    source = Source() if isinstance(Z, np.ndarray) else source_of(Z)
    with new_output(
        store,
        KIND,
        overwrite=overwrite,
        storage_options=storage_options,
        apart_from=input_addresses(source),
    ) as output:
        if isinstance(Z, da.Array):
            check_cluster([*source.inputs, output.signature])
        rows = Rows(output, source.samples, NAMES)
        steps = list(source.history) or list(map(described, steps_of(model)))
        output.attributes[RECORD] |= {"inputs": input_labels(source), "steps": steps}
        add_embedding(rows, Z, source, None if model is None else maps_of(model), dtype)
