"""Pictures of embeddings and of fitted models. They need the extra `plot`."""

from dask_dimred.plot.curves import residual_variance, selection, spectrum
from dask_dimred.plot.loadings import components
from dask_dimred.plot.scatter import embedding

__all__ = ["components", "embedding", "residual_variance", "selection", "spectrum"]
