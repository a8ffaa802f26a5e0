"""Writing the reduced rows."""

import math
from collections.abc import Collection
from typing import Any

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
import zarr

from dask_dimred.engine import stores
from dask_dimred.engine.source import Samples, Source, source_of
from dask_dimred.engine.stored import check_matrix
from dask_dimred.engine.workers import check_cluster
from dask_dimred.errors import InputError
from dask_dimred.io.labels import portable_attributes
from dask_dimred.io.locations import Location, StorageOptions
from dask_dimred.io.publication import Publication
from dask_dimred.numerics.blocks import as_block

KIND = "embedding"
_COMPONENT = "component"


def input_addresses(source: Source) -> list[tuple[str, str]]:
    """List the stores behind a matrix, for `Publication` to stay apart from."""
    return [(witness.role, stores.address(witness.store)) for witness in source.inputs]


def _as_array(Z: Any) -> Any:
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


def sample_dimension(samples: Samples, taken: Collection[str] = (KIND, _COMPONENT)) -> str:
    """Name the rows as their source does, unless the output has another use for that name."""
    return Samples().dimension if samples.dimension in taken else samples.dimension


def add_samples(output: Publication, source: Source, name: str | None = None) -> None:
    """Check the workers, and copy the rows' coordinate undecoded. This comes before the work."""
    check_cluster([*source.inputs, output.witness])
    if (coordinate := source.samples.coordinate) is not None:
        name = name or sample_dimension(source.samples)
        output.add(name, coordinate, [name], portable_attributes(coordinate))


def add_embedding(output: Publication, Z: Any, source: Source) -> None:
    """Put a 2-D NumPy or dask array into an open publication."""
    if math.isnan(Z.size):
        Z = Z.copy().compute_chunk_sizes()
        check_matrix("Z", Z.shape, Z.dtype)
    output.add(KIND, Z, [sample_dimension(source.samples), _COMPONENT], inputs=source.inputs)


def write_embedding(
    Z: Any, store: Location, *, overwrite: bool = False, storage_options: StorageOptions = None
) -> None:
    """Compute `Z`, and write it in parallel as the array "embedding" of a Zarr group.

    Whenever the process is killed, readers find the earlier result, this one, or an error.
    The cost is one pass, or two if the chunk sizes of `Z` are unknown.

    Parameters
    ----------
    Z : dask or NumPy array of shape (n_samples, n_components)
        If it comes straight from `transform`, the input's row coordinate is written with it.
    store : path, URL or Zarr store
        It must not overlap a store that `Z` is computed from.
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
    Z = _as_array(Z)
    source = Source() if isinstance(Z, np.ndarray) else source_of(Z)
    with Publication(
        store,
        KIND,
        overwrite=overwrite,
        storage_options=storage_options,
        apart_from=input_addresses(source),
    ) as output:
        if isinstance(Z, da.Array):
            add_samples(output, source)
        add_embedding(output, Z, source)
