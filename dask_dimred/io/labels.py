"""Opening stored labels or values, one for each row of a matrix."""

from collections.abc import Sequence
from math import prod
from typing import Any

import dask.array as da
from zarr.abc.store import Store

from dask_dimred.engine.data.readers.inventory import label_of
from dask_dimred.engine.data.samples import StoredRows
from dask_dimred.engine.data.source import Source, source_of
from dask_dimred.engine.data.subsets import select_rows
from dask_dimred.errors import InputError
from dask_dimred.io import ome
from dask_dimred.io.catalog import find_arrays, listing, path_of, read_node
from dask_dimred.io.columns import open_column
from dask_dimred.io.inputs import Input, open_roots
from dask_dimred.io.locations import StorageOptions
from dask_dimred.io.matching import matched
from dask_dimred.io.parquet import opening as parquet
from dask_dimred.io.parquet.store import ParquetStore
from dask_dimred.io.watching import note_correction
from dask_dimred.storage import stores


def open_image(store: Store, path: str, rows: StoredRows) -> tuple[da.Array, str] | None:
    """Give a value for each row from an array over their axes, or from a level of an OME image.

    Also give the path of that array.
    """
    for level in ome.level_paths(read_node(store, path)) or [path]:
        node = read_node(store, level)
        if node is None or not node.is_array or 0 in node.shape:
            continue
        dims = node.dimensions or ome.axis_names(store, node)
        if (axes := rows.axes_of(node.shape, dims)) is not None:
            column = open_column(store, level)
            if column is None or column.dtype.kind not in "biufO":
                break
            if not node.dimensions and axes != [at for at in rows.domain.dims if at in axes]:
                note_correction("pixel-order")
            return rows.flattened(column.lazy(), dims), level
    return None


def _open(store: Store, root: str, key: str, rows: StoredRows | None) -> tuple[da.Array, str]:
    """Give the labels in one store, and their path."""
    if isinstance(store, ParquetStore):
        return parquet.open_column(store, key).lazy(), key
    pixels = rows if rows and len(rows.domain.dims) > 1 else None
    for prefix in ("", "obs", "labels"):
        path = path_of(root, f"{prefix}/{key}")
        if pixels and (image := open_image(store, path, pixels)):
            return image
        path = next(iter(ome.level_paths(read_node(store, path))), path)
        if column := open_column(store, path):
            break
    else:
        found = sorted(find_arrays(store, root), key=lambda node: len(node.shape) != 1)
        raise InputError(
            f"There are no labels {key!r} in {stores.address(store)}. Choose another array or "
            f"column. {listing(found, root, key)}"
        )
    usable = column.ndim in (1, 2) and 0 not in column.shape and column.dtype.kind in "biufO"
    if not usable or (pixels and column.shape[0] != prod(pixels.domain.shape)):
        samples = f", and those are {rows.domain}" if rows else ""
        raise InputError(
            f"{label_of(column.values)} holds {column.values.dtype} in the shape {column.shape}. "
            "Choose an array of numbers or text with one entry or one row for each sample"
            f"{samples}."
        )
    return column.lazy(), path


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
        such as "obs/cell_type" or just "cell_type". It is "" if the store is the array. With
        `rows_of` it may be an image, such as the group "labels/cells" of OME-Zarr.
    rows_of : dask array, optional
        What `open_matrix` gave. The labels then follow its rows: its selection, the order of its
        pixels, and the names of its cells if the labels are in another store.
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
    source = source_of(rows_of) if isinstance(rows_of, da.Array) else Source()
    samples, rows = source.samples, source.samples.stored
    if rows_of is not None and rows is None:
        raise InputError("rows_of must be an array just as open_matrix or transform gave it.")
    roots = open_roots(store, storage_options)
    each_store = rows is not None and len(roots) == len(rows.heights)
    found = [
        _open(*root, key, rows.of_store(at) if rows and each_store else rows)
        for at, root in enumerate(roots)
    ]
    labels = da.concatenate([own for own, _ in found])
    if rows is None:
        return labels
    own = [stores.address(opened) for opened, _ in roots]
    theirs = [stores.address(signature.store) for signature in source.inputs]
    if own != theirs and sorted(own) == sorted(theirs):
        raise InputError(f"The stores are not in the order of those of rows_of. Give {theirs}.")
    places = [(opened, path) for (opened, _), (_, path) in zip(roots, found, strict=True)]
    if (by_name := matched(labels, places, source, f"{key!r} in {own[0]}")) is not None:
        return by_name
    if len(labels) != (stored_rows := prod(rows.domain.shape)):
        raise InputError(
            f"{key!r} has {len(labels):,} labels, and X is stored with {stored_rows:,} rows: "
            "inconsistent numbers of samples. Check that they belong together."
        )
    return select_rows(labels, samples.kept) if samples.kept else labels
