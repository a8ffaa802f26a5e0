"""Running block kernels over a matrix on Dask, within a memory budget."""
