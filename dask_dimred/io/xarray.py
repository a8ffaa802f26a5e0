"""xarray's layout: arrays with named dimensions, and their coordinates beside them."""

import posixpath
from collections.abc import Sequence

from zarr.abc.store import Store

from dask_dimred.engine import stores
from dask_dimred.engine.absence import report_absent_chunks
from dask_dimred.engine.frames import Coordinate, Frame
from dask_dimred.io.catalog import Node, open_array, read_node
from dask_dimred.io.columns import Column
from dask_dimred.io.labels import portable_attributes
from dask_dimred.io.publication import is_array_name


def _coordinate(store: Store, path: str, frame: Frame) -> Coordinate | None:
    node, name = read_node(store, path), posixpath.basename(path)
    if node is None or not node.is_array or not node.shape:
        return None
    dims = [name] if name in frame.dims else list(map(str, node.dimensions))
    if node.shape != tuple(map(frame.sizes.get, dims)):
        return None
    values = open_array(store, node)
    if values.dtype.kind not in "biufmMOSTU":
        return None
    if values.size > 1:  # Zarr omits the chunk of a single zero
        report_absent_chunks(values)
    return Coordinate.of(name, dims, Column.of(values).lazy(), portable_attributes(values))


def frame_of(store: Store, node: Node, dims: Sequence[str]) -> Frame:
    """Find the coordinates of the dimensions, and those that the array's attributes list."""
    frame, listed = Frame(dims, node.shape), str(node.attributes.get("coordinates", "")).split()
    names = dict.fromkeys([*node.dimensions, *listed]) if node.path else {}
    paths = [
        stores.join_keys(posixpath.dirname(node.path), str(name))
        for name in filter(is_array_name, names)
    ]
    found = [_coordinate(store, path, frame) for path in paths if path != node.path]
    return Frame(dims, node.shape, list(filter(None, found)))
