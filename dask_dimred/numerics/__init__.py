"""NumPy and SciPy on one block of a matrix. Nothing here knows of Dask or Zarr."""
