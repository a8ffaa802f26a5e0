"""`python -m dask_dimred` is the command `dask-dimred`."""

from dask_dimred.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
