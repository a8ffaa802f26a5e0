"""Zarr in and out."""

from dask_dimred.io.embedding import write_embedding
from dask_dimred.io.matrix import open_matrix

__all__ = ["open_matrix", "write_embedding"]
