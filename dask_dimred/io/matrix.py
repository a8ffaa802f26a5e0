"""Opening a stored array as a matrix."""

from typing import Any

import dask.array as da
import zarr
from zarr.abc.store import Store

from dask_dimred.engine import stores
from dask_dimred.engine.grid import usual_block_bytes
from dask_dimred.engine.source import describe
from dask_dimred.errors import InputError, MissingStoreError
from dask_dimred.io.catalog import Node, find_arrays, listing, path_of, read_node
from dask_dimred.io.locations import Location, StorageOptions, open_input
from dask_dimred.io.plain import describe_array
from dask_dimred.io.publication import check_finished


def _locate(store: Store, root: str, key: str | None) -> Node:
    path = path_of(root, key)
    node = read_node(store, path)
    if node and (node.is_array or node.is_sparse):
        return node
    below = list(find_arrays(store, path))
    matrices = [found for found in below if found.is_matrix]
    if len(matrices) == 1 or len(below) == 1:
        return (matrices or below)[0]

    where, found = stores.address(store), below or list(find_arrays(store, root))
    if not found:
        raise MissingStoreError(f"There is no Zarr array in {where}. Check the path.")
    if not below:
        fault = f"There is no array {key!r} in {where}"
    else:
        fault = f"{where} has {len(matrices) or 'no'} numeric arrays of 2 or more dimensions"
    found.sort(key=lambda node: not node.is_matrix)
    raise InputError(f"{fault}. Choose one by key (--key). {listing(found, root)}")


def open_matrix(
    store: Location | zarr.Group | zarr.Array[Any],
    key: str | None = None,
    *,
    storage_options: StorageOptions = None,
) -> da.Array:
    """Open a Zarr array as a lazy matrix with one row for each sample.

    Only metadata, the list of chunks and the feature names are read.

    Parameters
    ----------
    store : path, URL, or Zarr store, group or array
        A folder or a zip in Zarr format 2 or 3, sharded or not.
    key : str, optional
        The array's path in the store, such as "X" or "obsm/X_pca". It may be left out if the
        store has only one numeric array of two or more dimensions.
    storage_options : dict, optional
        Passed to fsspec for a URL.

    Returns
    -------
    dask array of shape (n_samples, n_features)
        Axes after the first are flattened into the features. Small chunks are merged.

    Examples
    --------
    >>> import numpy as np
    >>> store = zarr.storage.MemoryStore()
    >>> _ = zarr.create_array(store, name="frames", data=np.ones((100, 8, 8), "uint8"))
    >>> open_matrix(store).shape
    (100, 64)
    """
    if isinstance(store, zarr.Group | zarr.Array):
        opened, root = open_input(store.store)[0], store.path
    else:
        opened, root = open_input(store, storage_options)
    check_finished(opened, root)
    node = _locate(opened, root, key)
    if node.is_sparse:
        raise InputError(
            f"{node.path} in {stores.address(opened)} is a sparse matrix, and open_matrix reads "
            "dense arrays. Open it with anndata.experimental.read_elem_lazy, and pass the dask "
            "array to the estimator."
        )
    source = describe_array(opened, node)
    stored = source.stored
    assert stored is not None
    blocks = stored.lattices(patches=False)[0].grown("any", usual_block_bytes(stored.nbytes))
    return describe(stored.to_dask((blocks.heights, blocks.widths)), source)
