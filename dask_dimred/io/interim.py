"""Keeping the result of one step of a chain in scratch storage, for the next step's passes.

It is a Zarr array and no table, so that the next step reads and cuts it as it would any input.
"""

from dataclasses import replace

import dask
import dask.array as da
import zarr

from dask_dimred.cluster.budget import current_budget
from dask_dimred.cluster.workers import Place, check_cluster
from dask_dimred.engine.compute.stages import Stage
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.engine.data.readers.dense import DenseMatrix
from dask_dimred.engine.data.source import source_of
from dask_dimred.engine.fit.running import run
from dask_dimred.io.chunk_writer import Values, write_chunks
from dask_dimred.io.matrix import as_dask
from dask_dimred.storage.scratch import Scratch, check_space

KEEP_ROWS = "keep-rows"


def _write(Z: da.Array) -> Scratch:
    # Not in the stage's cost, which a resumed run would check although the rows are there.
    check_space(int(Z.nbytes))
    scratch, values = Scratch(), Values.of(Z)
    layout = {"shape": Z.shape, "dtype": Z.dtype, "chunks": values.chunks, "compressors": None}
    target = zarr.create_array(scratch.as_store(), config={"write_empty_chunks": True}, **layout)
    places: list[Place] = [*source_of(Z).inputs, scratch]
    check_cluster(places)
    write_chunks([(target, values)], places, KEEP_ROWS)
    return scratch


def kept_rows(Z: da.Array) -> da.Array:
    """Compute an array, and give one with the same description that reads the result."""
    scratch = run(Stage(KEEP_ROWS, _write, Z), current_budget(lazy=True), as_matrix(Z))
    with dask.config.set({"dimred.absent-chunks": "raise"}):
        stored = DenseMatrix(zarr.open_array(scratch.as_store(), mode="r"))
    stored.owner = scratch  # type: ignore[attr-defined]  # the folder lives as long as its reader
    return as_dask(Matrix(stored, replace(source_of(Z), stored=stored)))
