"""The command `dask-dimred`."""

from dask_dimred.cli.entry import main

__all__ = ["main"]
