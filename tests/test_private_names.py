"""Each private name of another library still means what `private_names.py` takes it for."""

import ast
import asyncio
import collections
from pathlib import Path

import dask.array as da
import fsspec.asyn
import numpy as np
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr
from dask.task_spec import Task
from zarr.storage import MemoryStore, WrapperStore

from dask_dimred import private_names
from dask_dimred.storage import outages


def test_a_task_can_be_marked_as_a_producer_of_data():
    marked = Task("key", int, **{private_names.DATA_PRODUCER: True})
    assert (marked.data_producer, marked.kwargs) == (True, {})
    assert not Task("key", int).data_producer


def test_the_meta_of_a_dask_array_is_an_empty_block():
    block = sp.csr_array(np.eye(3, dtype="f4"))
    meta = private_names.meta_of(da.from_array(block, asarray=False))
    assert (type(meta), meta.shape, meta.dtype) == (sp.csr_array, (0, 0), "f4")
    assert private_names.meta_of(block) is block


def test_from_zarr_keeps_its_array_in_a_layer_of_its_own():
    stored = zarr.ones((4, 2))
    array = da.from_zarr(stored)
    assert array.dask[private_names.origin_layer(array)] is stored
    assert private_names.origin_layer(array + 1) not in (array + 1).dask.layers


def test_xarray_tells_what_it_has_loaded():
    store = MemoryStore()
    xr.Dataset({"field": ("x", np.ones(3))}).to_zarr(store, consolidated=False)
    field = xr.open_zarr(store, chunks=None, consolidated=False)["field"]
    assert not private_names.is_loaded(field)
    assert private_names.is_loaded(field.load())


def test_coroutines_run_on_the_loop_that_zarr_reads_on():
    loops = []

    class Noting(MemoryStore):
        async def get(self, *given, **options):
            loops.append(asyncio.get_running_loop())
            return await super().get(*given, **options)

    async def own_loop():
        return asyncio.get_running_loop()

    zarr.create_array(Noting(), shape=(1,), dtype="f4")[:]
    assert set(loops) == {private_names.on_zarr_loop(own_loop())}


def test_a_wrapper_gives_its_store():
    store = MemoryStore()
    assert private_names.wrapped_store(WrapperStore(store)) is store


@pytest.mark.parametrize("method", [*outages.READS, *outages.WRITES])
def test_fsspec_has_its_methods_as_coroutines(method):
    filesystem = fsspec.asyn.AsyncFileSystem(asynchronous=True)
    assert asyncio.iscoroutinefunction(private_names.coroutine_of(filesystem, method))


def _names_in(node):
    """Yield each name that a node defines, as True, or takes from elsewhere, as False."""
    match node:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            yield True, name
        case ast.Name(name, ast.Store()) | ast.Attribute(_, name, ast.Store()):
            yield True, name
        case ast.Attribute(_, name) | ast.keyword(str(name)):
            yield False, name
        case ast.ImportFrom(module, names) if module != "_thread":
            yield from ((False, at) for at in [*module.split("."), *(at.name for at in names)])
            if module.startswith("zarr.core"):
                yield False, f"_{module}"


def test_no_other_module_uses_a_private_name_that_the_package_does_not_define():
    own, used = set(dir(collections.namedtuple("record", ""))), set()
    for path in Path(private_names.__file__).parent.rglob("*.py"):
        if path.name != "private_names.py":
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                for defined, name in _names_in(node):
                    if defined:
                        own.add(name)
                    elif name.startswith("_") and not name.endswith("__"):
                        used.add((path.name, name))
    assert not {(file, name) for file, name in used if name not in own}
