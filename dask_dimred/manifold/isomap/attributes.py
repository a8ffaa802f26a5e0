"""scikit-learn's fitted attributes, made from what an Isomap keeps when a script asks for them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dask_dimred.cluster.budget import current_budget
from dask_dimred.engine.compute.stages import check_client_memory
from dask_dimred.graph.shortest_paths import GEODESICS
from dask_dimred.manifold.isomap.geodesic_map import GeodesicMap
from dask_dimred.neighbors.nearest import NearestNeighbors
from dask_dimred.numerics.bitmask import BitMask, spread
from dask_dimred.numerics.blocks import Array

# What a search knows of its training data, as the embedding does.
_SHARED = (
    *("n_samples_fit_", "n_features_in_", "feature_names_in_", "preprocessing_"),
    *("empty_features_", "empty_samples_", "n_passes_", "seed_", "recall_"),
)


@dataclass(frozen=True, eq=False)
class KernelEigenpairs:
    """The leading eigenvalues and eigenvectors of the centred kernel of the path lengths."""

    eigenvalues_: Array
    eigenvectors_: Any

    @classmethod
    def of(cls, eigenvalues: Array, embedding: Any) -> "KernelEigenpairs":
        lengths = np.sqrt(np.where(eigenvalues > 0, eigenvalues, 1))
        return cls(eigenvalues, embedding / lengths.astype(embedding.dtype))


def all_path_lengths(fitted: GeodesicMap, n: int, present: BitMask | None) -> Array:
    """Give the lengths between all n training rows, if each was a landmark."""
    index, m = fitted.neighbourhood.index, fitted.table.layouts[GEODESICS].shape[1]
    if m < n:
        raise AttributeError(
            f"dist_matrix_ needs the paths between all {n:,} rows, and this model has only those "
            f"from {m:,} landmarks. Fit with n_landmarks={n} and no pruning, if the memory holds "
            "that. To judge the embedding, use residual_variances_ or reconstruction_error()."
        )
    check_client_memory("dist_matrix_", 24 * n**2, current_budget(lazy=False), "fit on fewer rows")
    positions = np.argsort(index.table.read("ids"))
    lengths = fitted.table.read(GEODESICS)[positions].astype(index.result_type)
    if present:
        return spread(spread(lengths, present.mask()).T, present.mask()).T
    return lengths


def search_of(model: Any) -> NearestNeighbors:
    """Give a fitted search that shares the index of an Isomap."""
    fitted = model.atlas_.neighbourhood
    index, k = fitted.index, fitted.k or min(5, fitted.index.n_rows)
    if index.metric.precomputed:
        raise AttributeError("There is no nbrs_, since precomputed distances need no search.")
    if index.n_rows < model.n_samples_fit_:
        raise AttributeError(
            f"There is no nbrs_, since only {index.n_rows:,} of the rows were searched. Fit a "
            "NearestNeighbors on all of them."
        )
    search = NearestNeighbors(
        k,
        radius=1.0 if fitted.radius is None else fitted.radius,
        algorithm=model.neighbors_algorithm,
        metric=index.metric.name,
        p=index.metric.p,
        target_recall=index.target_recall,
        random_state=model.seed_,
    )
    shared = {name: vars(model)[name] for name in _SHARED if name in vars(model)}
    if fitted.radius is not None:  # no recall was measured for k neighbours, so it searches exactly
        index, shared["recall_"] = replace(index, probes=0), 1.0
    search.__dict__.update(
        shared,
        index_=replace(index, k=k),
        effective_metric_=index.metric.name,
        algorithm_=index.algorithm if index.probes else "brute",
        n_probes_=index.probes,
        recall_standard_error_=np.nan if index.probes else 0.0,
    )
    return search
