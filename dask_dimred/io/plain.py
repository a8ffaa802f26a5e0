"""Plain Zarr arrays, and the labels that stand beside them under the names of their dimensions."""

import posixpath
from dataclasses import replace
from typing import Any

import zarr
from zarr.abc.store import Store

from dask_dimred.engine import stores
from dask_dimred.engine.absence import report_absent_chunks
from dask_dimred.engine.source import Features, Samples, Source
from dask_dimred.io.catalog import Node, open_array, read_node
from dask_dimred.io.labels import read_labels
from dask_dimred.io.publication import is_array_name


def _labels(store: Store, node: Node, axis: int) -> zarr.Array[Any] | None:
    """Open the 1-D array that labels one axis, if there is one."""
    name = node.dimensions[axis] if len(node.dimensions) == len(node.shape) else None
    if not node.path or not is_array_name(name):
        return None
    sibling = read_node(store, stores.join_keys(posixpath.dirname(node.path), str(name)))
    if sibling is None or not sibling.is_array or sibling.shape != (node.shape[axis],):
        return None
    labels = open_array(store, sibling)
    report_absent_chunks(labels)
    return labels


def describe_array(store: Store, node: Node) -> Source:
    source = Source.of_zarr(open_array(store, node))
    if node.dimensions and is_array_name(node.dimensions[0]):
        source = replace(source, samples=Samples(str(node.dimensions[0]), _labels(store, node, 0)))
    names = _labels(store, node, 1) if len(node.shape) == 2 else None
    if names is not None and names.dtype.kind in "OSTU":
        source = replace(source, features=Features(read_labels(names).astype(object)))
    return source
