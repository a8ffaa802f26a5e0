"""Zarr in and out."""

from dask_dimred.io.embedding import write_embedding
from dask_dimred.io.matrix import open_matrix
from dask_dimred.io.targets import open_labels

__all__ = ["open_labels", "open_matrix", "write_embedding"]
