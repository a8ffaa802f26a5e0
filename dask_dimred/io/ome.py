"""OME-Zarr images: a group with one array for each level of resolution."""

import posixpath
from typing import Any

from zarr.abc.store import Store

from dask_dimred.errors import InputError
from dask_dimred.io.catalog import Node, path_of, read_node
from dask_dimred.parameters import is_whole
from dask_dimred.storage import stores

# Before version 0.3, every image had these axes.
_OLD_AXES = "tczyx"


def _attributes(node: Node | None) -> dict[str, Any]:
    found = node.attributes.get("ome", node.attributes) if node else {}
    return found if isinstance(found, dict) else {}


def _pyramid(node: Node | None) -> dict[str, Any] | None:
    found = _attributes(node).get("multiscales")
    usable = isinstance(found, list) and found and isinstance(found[0], dict)
    return found[0] if found and usable and found[0].get("datasets") else None


def level_path(store: Store, node: Node | None, level: int | None) -> str | None:
    """Give the path of a level, by default the finest, if `node` is an image."""
    if node and "bioformats2raw.layout" in _attributes(node):
        series = [read_node(store, stores.join_keys(node.path, name)) for name in "01"]
        node = None if series[1] else series[0]
    if not (paths := level_paths(node)):
        if level is not None:
            raise InputError(
                "level is for an OME-Zarr image, and there is none at this place in "
                f"{stores.address(store)}. Name the image's group by `key`, or leave out `level`."
            )
        return None
    level = level or 0
    if not (is_whole(level) and -len(paths) <= level < len(paths)):
        raise InputError(
            f"level is {level!r}, and the image has {len(paths)} level(s). Choose from 0, the "
            f"finest, to {len(paths) - 1}."
        )
    return paths[level]


def level_paths(node: Node | None) -> list[str]:
    """List the levels, finest first, if `node` is an image."""
    levels = pyramid["datasets"] if (pyramid := _pyramid(node)) else []
    return [path_of(node.path, str(each.get("path"))) for each in levels if node]


def axis_names(store: Store, node: Node) -> list[str | None]:
    """Name the axes of an array that is a level of an image; nothing for any other."""
    path = node.path
    while path:
        path = posixpath.dirname(path)
        if pyramid := _pyramid(group := read_node(store, path)):
            if node.path not in level_paths(group):
                break
            axes = pyramid.get("axes", _OLD_AXES)
            return [axis.get("name") if isinstance(axis, dict) else axis for axis in axes]
    return []
