"""Places and files: URLs, scratch folders, tables and locks. It knows nothing of Dask."""
