"""Dimensionality reduction for Zarr data larger than memory, on Dask."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from dask_dimred.errors import InputError, QualityWarning, RunError
from dask_dimred.version import __version__

if _TYPE_CHECKING:
    from dask_dimred import metrics, plot
    from dask_dimred.decomposition import PCA, StandardScaler, TruncatedSVD
    from dask_dimred.exchange.scanpy import write_anndata
    from dask_dimred.exchange.xarray import to_xarray
    from dask_dimred.io import open_labels, open_matrix, write_embedding
    from dask_dimred.manifold.isomap.estimator import Isomap
    from dask_dimred.manifold.kernel_pca import KernelPCA
    from dask_dimred.manifold.lle.estimator import LocallyLinearEmbedding
    from dask_dimred.manifold.mds import ClassicalMDS
    from dask_dimred.neighbors.classifier import KNeighborsClassifier
    from dask_dimred.neighbors.nearest import NearestNeighbors
    from dask_dimred.neighbors.regressor import KNeighborsRegressor
    from dask_dimred.persistence import load_model, save_model
    from dask_dimred.planning.forecast import plan
    from dask_dimred.selection.choose import select_n_components
    from dask_dimred.supervised.from_labels import (
        LargeMarginNearestNeighbor,
        NeighborhoodComponentsAnalysis,
    )
    from dask_dimred.supervised.lda import LinearDiscriminantAnalysis
    from dask_dimred.supervised.pairwise import PairwiseMetricLearner

__all__ = [
    "PCA",
    "ClassicalMDS",
    "InputError",
    "Isomap",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KernelPCA",
    "LargeMarginNearestNeighbor",
    "LinearDiscriminantAnalysis",
    "LocallyLinearEmbedding",
    "NearestNeighbors",
    "NeighborhoodComponentsAnalysis",
    "PairwiseMetricLearner",
    "QualityWarning",
    "RunError",
    "StandardScaler",
    "TruncatedSVD",
    "__version__",
    "load_model",
    "metrics",
    "open_labels",
    "open_matrix",
    "plan",
    "plot",
    "save_model",
    "select_n_components",
    "to_xarray",
    "write_anndata",
    "write_embedding",
]

# Loaded on first use: workers import this package too, and never need scikit-learn, which
# would cost each of them seconds and about 100 MB.
_HOMES = {
    "ClassicalMDS": "manifold.mds",
    "Isomap": "manifold.isomap.estimator",
    "KNeighborsClassifier": "neighbors.classifier",
    "KNeighborsRegressor": "neighbors.regressor",
    "KernelPCA": "manifold.kernel_pca",
    "LargeMarginNearestNeighbor": "supervised.from_labels",
    "LinearDiscriminantAnalysis": "supervised.lda",
    "LocallyLinearEmbedding": "manifold.lle.estimator",
    "NearestNeighbors": "neighbors.nearest",
    "NeighborhoodComponentsAnalysis": "supervised.from_labels",
    "PCA": "decomposition",
    "PairwiseMetricLearner": "supervised.pairwise",
    "StandardScaler": "decomposition",
    "TruncatedSVD": "decomposition",
    "load_model": "persistence",
    "open_labels": "io",
    "open_matrix": "io",
    "plan": "planning.forecast",
    "save_model": "persistence",
    "select_n_components": "selection.choose",
    "to_xarray": "exchange.xarray",
    "write_anndata": "exchange.scanpy",
    "write_embedding": "io",
}


def __getattr__(name: str) -> object:
    if name in ("metrics", "plot"):
        return _import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
