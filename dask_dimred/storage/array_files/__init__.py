"""HDF5, netCDF and NumPy files, each shown as a read-only Zarr store."""
