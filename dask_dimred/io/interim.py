"""Keeping the result of one step of a chain in scratch storage, for the next step's passes."""

from dataclasses import replace

import dask
import dask.array as da
import zarr

from dask_dimred.cluster.workers import Place, check_cluster
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.readers.dense import DenseMatrix
from dask_dimred.engine.data.source import source_of
from dask_dimred.engine.fit.checkpoints import checkpointed
from dask_dimred.io.chunk_writer import Values, write_chunks
from dask_dimred.io.matrix import as_dask
from dask_dimred.storage.scratch import Scratch, check_space


def _write(Z: da.Array) -> Scratch:
    check_space(int(Z.nbytes))
    scratch, values = Scratch(), Values.of(Z)
    layout = {"shape": Z.shape, "dtype": Z.dtype, "chunks": values.chunks, "compressors": None}
    target = zarr.create_array(scratch.as_store(), config={"write_empty_chunks": True}, **layout)
    places: list[Place] = [*source_of(Z).inputs, scratch]
    check_cluster(places)
    write_chunks([(target, values)], places)
    return scratch


def kept_rows(Z: da.Array) -> da.Array:
    """Compute an array, and give one with the same description that reads the result."""
    scratch = checkpointed("keep-rows", lambda: _write(Z))
    with dask.config.set({"dimred.absent-chunks": "raise"}):
        stored = DenseMatrix(zarr.open_array(scratch.as_store(), mode="r"))
    stored.owner = scratch  # type: ignore[attr-defined]  # the folder lives as long as its reader
    return as_dask(Matrix(stored, replace(source_of(Z), stored=stored)))
