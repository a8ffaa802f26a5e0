"""Dimensionality reduction for Zarr data larger than memory, on Dask."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from dask_dimred import methods as _methods
from dask_dimred.errors import InputError, LeftOutWarning, QualityWarning, RunError
from dask_dimred.version import __version__

# Loaded on first use: workers import this package too, and never need scikit-learn, which
# would cost each of them seconds and about 100 MB.
_MODULES = ("metrics", "plot")
_PATHS = {name: method.path for name, method in _methods.BY_CLASS.items()} | {
    "load_model": "persistence.models.load_model",
    "make_example": "examples.making.make_example",
    "open_labels": "io.open_labels",
    "open_matrix": "io.open_matrix",
    "plan": "planning.forecast.plan",
    "reconstruct": "exchange.reconstruction.reconstruct",
    "save_model": "persistence.models.save_model",
    "select_n_components": "selection.choose.select_n_components",
    "to_xarray": "exchange.xarray.to_xarray",
    "write_anndata": "exchange.scanpy.write_anndata",
    "write_embedding": "io.write_embedding",
}

__all__ = ["InputError", "LeftOutWarning", "QualityWarning", "RunError", "__version__"]
__all__.extend([*_MODULES, *_PATHS])

# Type checkers and editors cannot read the table. A test keeps this list equal to it.
if _TYPE_CHECKING:
    from dask_dimred import metrics as metrics
    from dask_dimred import plot as plot
    from dask_dimred.decomposition import PCA as PCA
    from dask_dimred.decomposition import StandardScaler as StandardScaler
    from dask_dimred.decomposition import TruncatedSVD as TruncatedSVD
    from dask_dimred.examples.making import make_example as make_example
    from dask_dimred.exchange.reconstruction import reconstruct as reconstruct
    from dask_dimred.exchange.scanpy import write_anndata as write_anndata
    from dask_dimred.exchange.xarray import to_xarray as to_xarray
    from dask_dimred.io import open_labels as open_labels
    from dask_dimred.io import open_matrix as open_matrix
    from dask_dimred.io import write_embedding as write_embedding
    from dask_dimred.manifold.isomap.estimator import Isomap as Isomap
    from dask_dimred.manifold.kernel_pca import KernelPCA as KernelPCA
    from dask_dimred.manifold.lle.estimator import LocallyLinearEmbedding as LocallyLinearEmbedding
    from dask_dimred.manifold.mds import ClassicalMDS as ClassicalMDS
    from dask_dimred.manifold.spectral import SpectralEmbedding as SpectralEmbedding
    from dask_dimred.manifold.umap.estimator import UMAP as UMAP
    from dask_dimred.neighbors.classifier import KNeighborsClassifier as KNeighborsClassifier
    from dask_dimred.neighbors.nearest import NearestNeighbors as NearestNeighbors
    from dask_dimred.neighbors.regressor import KNeighborsRegressor as KNeighborsRegressor
    from dask_dimred.persistence.models import load_model as load_model
    from dask_dimred.persistence.models import save_model as save_model
    from dask_dimred.planning.forecast import plan as plan
    from dask_dimred.selection.choose import select_n_components as select_n_components
    from dask_dimred.supervised.from_labels import (
        LargeMarginNearestNeighbor as LargeMarginNearestNeighbor,
    )
    from dask_dimred.supervised.from_labels import (
        NeighborhoodComponentsAnalysis as NeighborhoodComponentsAnalysis,
    )
    from dask_dimred.supervised.lda import LinearDiscriminantAnalysis as LinearDiscriminantAnalysis
    from dask_dimred.supervised.pairwise import PairwiseMetricLearner as PairwiseMetricLearner


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return _import_module(f"{__name__}.{name}")
    if name not in _PATHS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _methods.load(_PATHS[name])


def __dir__() -> list[str]:
    return sorted(__all__)
