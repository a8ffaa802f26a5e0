"""What the fork server imports, so that each worker starts with it. None of it starts a thread."""

from dask_dimred.cli.start_up import uncollected

with uncollected():
    import dask_dimred.cli.cluster
    import dask_dimred.engine.compute.batches
    import dask_dimred.engine.compute.maps
    import dask_dimred.io.publication
    import dask_dimred.numerics.moments  # noqa: F401
