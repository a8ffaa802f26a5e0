"""Opening stored labels or values, one for each row of a matrix."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
from zarr.abc.store import Store

from dask_dimred.engine import stores
from dask_dimred.engine.absence import label_of
from dask_dimred.engine.frames import Frame
from dask_dimred.engine.source import source_of
from dask_dimred.engine.subsets import select_rows
from dask_dimred.errors import InputError
from dask_dimred.io.catalog import find_arrays, listing, path_of, read_node
from dask_dimred.io.columns import open_column
from dask_dimred.io.inputs import Input, open_roots
from dask_dimred.io.locations import StorageOptions


def _open(store: Store, root: str, key: str, rows: Frame | None) -> da.Array:
    column = open_column(store, path_of(root, key), path_of(root, f"obs/{key}"))
    if column is None:
        found = sorted(find_arrays(store, root), key=lambda node: len(node.shape) != 1)
        raise InputError(
            f"There are no labels {key!r} in {stores.address(store)}. Choose another key. "
            f"{listing(found, root, key)}"
        )
    image = rows is not None and column.ndim == len(rows.dims) > 1
    if (
        not (image or column.ndim in (1, 2))
        or 0 in column.shape
        or column.dtype.kind not in "biufO"
    ):
        raise InputError(
            f"{label_of(column.values)} holds {column.values.dtype} in the shape {column.shape}. "
            "Choose an array of numbers or text with one entry or one row for each sample."
        )
    labels = column.lazy()
    node = read_node(store, path_of(root, key))
    if rows and node and image and set(node.dimensions) == set(rows.dims):
        labels = labels.transpose([node.dimensions.index(dim) for dim in rows.dims])
    return labels.ravel() if image else labels


def open_labels(
    store: Input | Sequence[Input],
    key: str,
    *,
    rows_of: Any = None,
    storage_options: StorageOptions = None,
) -> da.Array:
    """Open stored labels or target values as a lazy array, for the `y` of an estimator.

    Their chunks need not match those of the matrix.

    Parameters
    ----------
    store : path, URL, or Zarr store or group; or a list of these
        Several are joined, as by `open_matrix`.
    key : str
        The path in the store of a 1-D array, a 2-D one with several targets, or an AnnData column
        such as "obs/cell_type" or just "cell_type". It is "" if the store is the array.
    rows_of : dask array, optional
        What `open_matrix` gave. Its selection of rows is applied, and where its samples are
        pixels, an image of labels is flattened.
    storage_options : dict, optional
        Passed to fsspec for a URL.

    Returns
    -------
    dask array of shape (n_samples,) or (n_samples, n_targets)
        Text, categories and nullable columns are objects, with None where one is missing.

    Examples
    --------
    >>> import zarr
    >>> store = zarr.storage.MemoryStore()
    >>> zarr.create_array(store, name="kind", shape=3, dtype=str)[:] = ["B", "T", "B"]
    >>> open_labels(store, "kind").compute()
    array(['B', 'T', 'B'], dtype=object)
    """
    samples = source_of(rows_of).samples if isinstance(rows_of, da.Array) else None
    if rows_of is not None and (samples is None or samples.frame is None):
        raise InputError("rows_of must be an array just as open_matrix or transform gave it.")
    rows = samples.frame if samples else None
    roots = open_roots(store, storage_options)
    labels = da.concatenate([_open(*root, key, rows) for root in roots])
    if samples is None:
        return labels
    own = [stores.address(opened) for opened, _ in roots]
    theirs = [stores.address(witness.store) for witness in source_of(rows_of).inputs]
    if own != theirs and sorted(own) == sorted(theirs):
        raise InputError(f"The stores are not in the order of those of rows_of. Give {theirs}.")
    stored_rows = samples.kept.total if samples.kept else len(rows_of)
    if len(labels) != stored_rows:
        raise InputError(
            f"{key!r} has {len(labels):,} labels, and X is stored with {stored_rows:,} rows: "
            "inconsistent numbers of samples. Check that they belong together."
        )
    return select_rows(labels, samples.kept) if samples.kept else labels
