"""Zarr in and out."""

from dask_dimred.io.embedding import write_embedding
from dask_dimred.io.labels import open_labels
from dask_dimred.io.matrix import open_matrix

__all__ = ["open_labels", "open_matrix", "write_embedding"]
