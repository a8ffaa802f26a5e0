"""Finding the matrix in one store, and describing it by whichever convention the store follows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import zarr
from zarr.abc.store import Store

from dask_dimred.engine.data.coordinates import Domain
from dask_dimred.engine.data.data_arrays import SampleDims, divide, sample_axes
from dask_dimred.engine.data.preprocessing.recipe import Preprocessing
from dask_dimred.engine.data.readers.dense import DenseMatrix
from dask_dimred.engine.data.readers.inventory import label_of
from dask_dimred.engine.data.samples import Samples
from dask_dimred.engine.data.source import Source
from dask_dimred.engine.data.stored import StoredMatrix, check_matrix
from dask_dimred.errors import InputError, MissingStoreError
from dask_dimred.io import anndata, ome, xarray
from dask_dimred.io.catalog import Node, find_arrays, listing, open_array, path_of, read_node
from dask_dimred.io.columns import Column, decoder_for, open_column
from dask_dimred.io.locations import Location, StorageOptions, open_input
from dask_dimred.io.parquet import opening as parquet
from dask_dimred.io.parquet.column import ParquetColumn
from dask_dimred.io.parquet.store import ParquetStore
from dask_dimred.io.patterns import expand_patterns
from dask_dimred.io.publication import check_finished
from dask_dimred.storage import stores
from dask_dimred.storage.array_files.store import SUFFIXES

Input: TypeAlias = Location | zarr.Group | zarr.Array[Any]

# The attribute by which an output says that all its dimensions but the last are samples.
SAMPLE_DIMS = "dimred_sample_dims"
# If those had another order in the input: their positions, in that order.
STORED_ORDER = "dimred_stored_order"
# The name of the coordinate that holds the ids of its rows.
IDS_NAME = "dimred_ids"


def open_roots(given: Input | Sequence[Input], options: StorageOptions) -> list[tuple[Store, str]]:
    """Open a store, a pattern or a list of them, each with the path that keys start from."""
    roots = []
    for each in expand_patterns(given, options):
        if isinstance(each, zarr.Group | zarr.Array):
            roots.append((open_input(each.store)[0], each.path))
        else:
            roots.append(open_input(each, options))
        check_finished(*roots[-1])
    if not roots:
        raise InputError("The list of stores is empty. Check the pattern that was to find them.")
    # Spark leaves a file for each partition, also for one without rows.
    filled = [at for at in roots if not isinstance(at[0], ParquetStore) or at[0].table.n_rows]
    return filled or roots


def _usual_matrix(store: Store, group: Node | None, level: int | None) -> Node | None:
    """Give the matrix that a group's convention puts first."""
    if path := ome.level_path(store, group, level):
        return read_node(store, path)
    if group and group.attributes.get("dimred_format") == "embedding":
        return read_node(store, stores.join_keys(group.path, "embedding"))
    if group and anndata.is_anndata(store, group.path):
        return read_node(store, stores.join_keys(group.path, "X"))
    return None


def matrices_among(nodes: Sequence[Node]) -> list[Node]:
    """List the arrays that could be meant as the data."""
    meant = [node for node in xarray.data_variables(nodes) if node.is_matrix]
    return meant or [node for node in nodes if node.is_matrix]


def _in_place_of(store: Store) -> str:
    """Say what to give in place of a store that holds no array."""
    where = stores.address(store)
    if where.endswith(".npz"):
        return "Save the array by itself, with np.save."
    files = [name for name in stores.children(store, "") if name.endswith(SUFFIXES)]
    if not files:
        return "Check the path."
    return f"For its files, give the pattern '{where}/*.{files[0].rpartition('.')[2]}'."


def locate(store: Store, root: str, key: str | None, level: int | None = None) -> Node:
    path = path_of(root, key)
    node = read_node(store, path)
    node = _usual_matrix(store, node, level) or node
    if node and (node.is_array or node.is_sparse or node.columns):
        return node
    below = list(find_arrays(store, path))
    matrices = matrices_among(below)
    if len(matrices) == 1 or len(below) == 1:
        return (matrices or below)[0]

    where, found = stores.address(store), below or list(find_arrays(store, root))
    if not found:
        raise MissingStoreError(f"There is no Zarr array in {where}. {_in_place_of(store)}")
    if not below:
        fault = f"There is no array {key!r} in {where}"
    elif anndata.is_anndata(store, path):
        fault = f"The AnnData in {where} has no X"
    else:
        fault = f"{where} has {len(matrices) or 'no'} numeric arrays of 2 or more dimensions"
    found.sort(key=lambda node: not node.is_matrix)
    raise InputError(
        f"{fault}. Choose one by `key`. {listing(found, root, None if below else key)}"
    )


def _complete(given: Sequence[str | None], ndim: int) -> list[str]:
    """Give each axis a name of its own."""
    names = given if len(given) == ndim else [None] * ndim
    return [
        name if isinstance(name, str) and name and name not in names[:axis] else f"dim_{axis}"
        for axis, name in enumerate(names)
    ]


@dataclass(frozen=True)
class Opened:
    """A matrix, and the store in which its masks and weights are looked up.

    Any further variables of that store, which lie to the right of it, are `beside`.
    """

    store: Store
    root: str
    node: Node
    home: anndata.Home | None
    source: Source
    axes: Sequence[int]
    beside: Sequence["Opened"] = ()

    def column(self, key: str, table: str | None = None) -> Column | ParquetColumn | None:
        """Open an array by its path, or by its name in AnnData's table "obs" or "var"."""
        if isinstance(self.store, ParquetStore):
            return None if table == "var" else parquet.open_column(self.store, key)
        own = getattr(self.home, table, None) if table else None
        return open_column(
            self.store, *(path_of(at, key) for at in (own, self.root) if at is not None)
        )


def _open_parquet(store: ParquetStore, key: Any, chosen: SampleDims, level: int | None) -> Opened:
    stored, node, whole = parquet.open_table(store, key)
    if level is not None or sample_axes(whole.dims, chosen) != [0]:
        raise InputError("The samples of Parquet are its rows. Drop sample_dims and `level`.")
    rows, features = divide(whole, [0], {})
    features = replace(features, domain=None)
    keys = node.attributes["keys"]
    recipe = Preprocessing.of(features, **{"keys": keys} if len(keys) > 1 else {"key": keys[0]})
    # An output has NaN for a missing sample.
    samples = Samples.of(rows, whole.dims, gaps=bool(store.notes))
    source = Source(stored, stored.signatures, samples, features.names, recipe)
    return Opened(store, "", node, None, source, [0])


def open_one(store: Store, root: str, key: Any, chosen: SampleDims, level: int | None) -> Opened:
    if isinstance(store, ParquetStore):
        return _open_parquet(store, key, chosen, level)
    node = locate(store, root, key, level)
    stored: StoredMatrix | None = None
    if node.is_sparse:
        stored = anndata.open_sparse(store, node)
    elif node.columns:
        stored = anndata.open_data_frame(store, node)
        node = replace(node, attributes={**node.attributes, "shape": stored.shape})
    else:
        array = open_array(store, node)
        check_matrix(f"The array {label_of(array)}", array.shape, array.dtype)
    home = anndata.Home.of(store, node) if len(node.shape) == 2 else None
    names = node.dimensions or ome.axis_names(store, node)
    dims = _complete(names, len(node.shape))
    whole = home.domain(store, node) if home else xarray.domain_of(store, node, dims)
    if chosen is None and node.attributes.get(SAMPLE_DIMS):
        axes = list(range(len(dims) - 1))
    else:
        axes = sample_axes(whole.dims, chosen)
    if (home or stored) and axes != [0]:
        raise InputError(
            "The samples of AnnData and of a sparse matrix are its rows. Drop sample_dims."
        )
    rows, features = divide(whole, axes, node.attributes)
    if list(rows.dims) == ["dim_0"]:
        rows = Domain(["sample"], rows.shape)
    if features.domain and list(features.domain.dims) == ["dim_1"]:
        features = replace(features, domain=None)

    features = replace(features, logged=bool(home and home.is_logged(store)))

    stored = stored or DenseMatrix(array, axes, decoder_for(store, node, array))
    masked = isinstance(stored, DenseMatrix) and bool(stored.decoder)
    gaps = masked or bool(names) or chosen is not None or bool(home and not home.var)
    own_key = node.path.removeprefix(root).strip("/")
    recipe = Preprocessing.of(features, key=own_key or None, sample_dims=chosen)
    order = [whole.dims[at] for at in node.attributes.get(STORED_ORDER, ())]
    samples = Samples.of(rows, order or whole.dims, gaps=gaps)
    source = Source(stored, stored.signatures, samples, features.names, recipe)
    return Opened(store, root, node, home, source, axes)
