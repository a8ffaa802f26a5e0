"""The one table of methods: what the rest of the package may know about each estimator.

The exports, saving, the command, job files, `plan`, AnnData's keys and the contract tests all read
it. Classes are named by their paths and loaded on first use, so that `--help` answers at once and
workers never import scikit-learn.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from typing import Any, Literal


def load(path: str) -> Any:
    """Import what a path such as "decomposition.PCA" names within this package."""
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"{__package__}.{module}"), name)


@dataclass(frozen=True)
class Method:
    """One estimator.

    Attributes
    ----------
    name : str
        The value of `--method` and of a job's `method`, and its key in AnnData.
    path : str
        Its class, within this package.
    needs : {"rows", "labels", "pairs"}
        What a fit takes: rows alone, or with their labels, or with pairs of them.
    gives : {"components", "features", "graph", "predictions"}
        Its result: reduced rows, rows as wide as its input, neighbours, or labels.
    linear : bool
        It projects onto its `components_`.
    placed_by_fit : bool
        The fit embeds the training rows, perhaps not just where `transform` would.
    nests : function of the estimator
        Whether a fit with fewer components gives the first columns of one with more.
    standardizes : function of the estimator
        Whether it divides each feature by its deviation, which undoes any weights.
    takes_share, fewer_than_classes : bool
        `n_components` may be a share of the variance; it must be below the number of classes.
    scanpy_pca : bool
        In AnnData it has the keys and parameters of scanpy's `pp.pca`.
    shares_search : bool
        In a job it may follow the step `neighbors`, and then makes one search for both.
    derived_parameters : tuple of str
        Fitted attributes, less the last "_", that scanpy lists among the parameters.
    headline : function of the fitted estimator
        The few words on the fit's quality that the command prints.
    figures, variances : tuple of str
        Fitted attributes, less the last "_": those that an output's record keeps to say how the fit
        went, and those with a variance or a share of it for each component.
    derived_figures : function of the fitted attributes
        Further figures for the record, by name.
    curves : tuple of str
        The functions of `dask_dimred.plot` that a report draws over its components.
    stores : dict
        The dataclasses that a fitted model holds: the tag of each in a saved model, and its path.
    """

    name: str
    path: str
    needs: Literal["rows", "labels", "pairs"] = "rows"
    gives: Literal["components", "features", "graph", "predictions"] = "components"
    linear: bool = False
    placed_by_fit: bool = False
    nests: Callable[[Any], bool] = lambda _: False
    standardizes: Callable[[Any], bool] = lambda _: False
    takes_share: bool = False
    fewer_than_classes: bool = False
    scanpy_pca: bool = False
    shares_search: bool = False
    derived_parameters: tuple[str, ...] = ()
    headline: Callable[[Any], str] = lambda model: f"fitted in {model.n_passes_} pass(es)"
    figures: tuple[str, ...] = ("n_passes",)
    variances: tuple[str, ...] = ()
    derived_figures: Callable[[Mapping[str, Any]], dict[str, Any]] = lambda _: {}
    curves: tuple[str, ...] = ()
    stores: Mapping[str, str] = field(default_factory=dict)

    @property
    def class_name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def keeps_features(self) -> bool:
        return self.gives == "features"

    @property
    def estimator(self) -> Any:
        """The class."""
        return load(self.path)


# The stored types. Any model may hold the first, which describe its training data.
_OF_THE_DATA = {
    "coordinate": "engine.data.coordinates.Coordinate",
    "features": "engine.data.features.Features",
    "frame": "engine.data.coordinates.Domain",
    "preprocessing": "engine.data.preprocessing.recipe.Preprocessing",
}
_METRIC = {"metric": "numerics.search.metric.Metric"}
_INDEX = _METRIC | {
    "index": "neighbors.index.Index",
    "proximity_graph": "neighbors.index.ProximityGraph",
}
_GRAPH = _INDEX | {"neighbourhood": "graph.search.GraphSearch"}
_GEODESICS = _GRAPH | {
    "atlas": "manifold.isomap.geodesic_map.GeodesicMap",
    "axes": "numerics.manifold.scaling.Axes",
}
_SUMS = {"sums": "engine.fit.sums.Sums"}
_MOMENTS = _SUMS | {"moments": "numerics.moments.Moments"}
_SCATTER = _MOMENTS | {
    "scatter": "numerics.moments.Scatter",
    "scatter_factor": "numerics.moments.ScatterFactor",
}
_PROJECTION = _METRIC | {
    "projection": "manifold.nystrom.Projection",
    "similarity": "numerics.manifold.similarity.Similarity",
}

EXAMPLES = ("digits", "cells", "ocean", "vectors")
KINDS_OF_MAPS = ("components", "correlation", "covariance")
SHARES = "explained_variance_ratio"
_VARIANCES = ("explained_variance", SHARES)
_BOTH_CURVES = ("spectrum", "residual_variance")


def _variance_kept(model: Any) -> str:
    return f"{model.explained_variance_ratio_.sum():.1%} of the variance"


def _solves_exactly(model: Any) -> bool:
    return model.eigen_solver not in (None, "auto", "landmark")


def _descent(model: Any) -> str:
    held = model.validation_history_
    loss = f"held-out loss from {held[0]:.3g} to {held.min():.3g} in " if held.size else ""
    return f"{loss}{model.n_iter_:,} steps"


def _layout_quality(model: Any) -> str:
    kept, trust = f"{model.neighbors_kept_:.0%} of the neighbours kept", model.trustworthiness_
    return kept if math.isnan(trust) else f"trustworthiness {trust:.3f}, with {kept}"


def _held_out_losses(fitted: Mapping[str, Any]) -> dict[str, Any]:
    if not len(losses := fitted.get("validation_history_", ())):
        return {}
    return {"first_held_out_loss": losses[0], "best_held_out_loss": losses.min()}


# The families: what their members have in common.
_svd = partial(
    Method,
    linear=True,
    nests=lambda _: True,
    takes_share=True,
    headline=_variance_kept,
    figures=("svd_solver", "algorithm", "n_passes", "n_iter", "residual", SHARES),
    variances=_VARIANCES,
    curves=_BOTH_CURVES,
)
_top_eigenvectors = partial(Method, nests=lambda _: True, curves=("spectrum",), stores=_PROJECTION)
_bottom_eigenvectors = partial(
    Method,
    placed_by_fit=True,
    nests=_solves_exactly,
    headline=lambda model: (
        f"reconstruction error {model.reconstruction_error_:.3g}, by the {model.eigen_solver_} "
        "solver"
    ),
    figures=(
        "eigen_solver",
        "n_passes",
        "n_landmarks",
        "reconstruction_error",
        "landmark_error",
        "recall",
    ),
    curves=("spectrum",),
    stores=_GRAPH,
)
_metric_learner = partial(
    Method,
    linear=True,
    headline=_descent,
    figures=("n_passes", "n_iter"),
    derived_figures=_held_out_losses,
)
_search = partial(
    Method,
    headline=lambda model: f"recall {model.recall_:.3f}" if model.n_probes_ else "exact",
    figures=("algorithm", "n_passes", "recall", "recall_standard_error"),
    stores=_INDEX,
)

_TABLE = (
    Method(
        "scale",
        "decomposition.StandardScaler",
        gives="features",
        standardizes=lambda model: model.with_std,
        headline=lambda _: "scaled",
        stores=_MOMENTS,
    ),
    _svd(
        "pca",
        "decomposition.PCA",
        standardizes=lambda model: model.scale,
        scanpy_pca=True,
        stores=_SCATTER,
    ),
    _svd("svd", "decomposition.TruncatedSVD"),
    _top_eigenvectors(
        "kpca",
        "manifold.kernel_pca.KernelPCA",
        headline=lambda model: f"the landmarks capture {model.captured_share_:.1%} of the kernel",
        figures=("n_passes", "n_landmarks", "captured_share", "negative_share", "inverse_error"),
    ),
    _top_eigenvectors(
        "mds",
        "manifold.mds.ClassicalMDS",
        placed_by_fit=True,
        headline=lambda model: f"stress {model.stress_:.3g}",
        figures=("n_passes", "n_landmarks", "stress"),
    ),
    Method(
        "isomap",
        "manifold.isomap.estimator.Isomap",
        placed_by_fit=True,
        nests=lambda model: model.short_circuits != "prune",
        headline=lambda model: f"residual variance {model.residual_variances_[-1]:.2g}",
        figures=("n_passes", "n_landmarks", "residual_variances", "n_samples_in_graph", "recall"),
        curves=_BOTH_CURVES,
        stores=_GEODESICS,
    ),
    _bottom_eigenvectors(
        "lle",
        "manifold.lle.estimator.LocallyLinearEmbedding",
        nests=lambda model: model.method == "standard" and _solves_exactly(model),
    ),
    _bottom_eigenvectors("spectral", "manifold.spectral.SpectralEmbedding"),
    Method(
        "umap",
        "manifold.umap.estimator.UMAP",
        placed_by_fit=True,
        shares_search=True,
        derived_parameters=("a", "b"),
        headline=_layout_quality,
        figures=("n_passes", "n_epochs", "trustworthiness", "neighbors_kept", "n_strays", "recall"),
        stores=_GRAPH,
    ),
    Method(
        "lda",
        "supervised.lda.LinearDiscriminantAnalysis",
        needs="labels",
        linear=True,
        nests=lambda _: True,
        fewer_than_classes=True,
        headline=lambda model: f"{_variance_kept(model)} between the classes",
        figures=("n_passes", SHARES, "shrinkage"),
        variances=(SHARES,),
        stores=_SUMS | {"class_scatter": "numerics.supervised.classes.ClassScatter"},
        curves=_BOTH_CURVES,
    ),
    _metric_learner("nca", "supervised.from_labels.NeighborhoodComponentsAnalysis", "labels"),
    _metric_learner("lmnn", "supervised.from_labels.LargeMarginNearestNeighbor", "labels"),
    _metric_learner("metric", "supervised.pairwise.PairwiseMetricLearner", "pairs"),
    _search("neighbors", "neighbors.nearest.NearestNeighbors", gives="graph"),
    _search("classify", "neighbors.classifier.KNeighborsClassifier", "labels", "predictions"),
    _search("regress", "neighbors.regressor.KNeighborsRegressor", "labels", "predictions"),
)

METHODS = {method.name: method for method in _TABLE}
BY_CLASS = {method.class_name: method for method in _TABLE}
# The path of each stored type, by its tag. A saved model can name no class but these and the above.
STORED_TYPES = _OF_THE_DATA | {tag: at for method in _TABLE for tag, at in method.stores.items()}


def method_of(estimator: Any) -> Method:
    """Give the entry of an estimator's class, or of the nearest base class that has one.

    A pipeline may hold another library's estimator. It has the entry of its namesake, or a blank
    one, with what scikit-learn's conventional attributes say of it.
    """
    kinds = (kind for kind in type(estimator).__mro__ if kind.__name__ in BY_CLASS)
    kind = next(kinds, None)
    method = BY_CLASS[kind.__name__] if kind else Method("", type(estimator).__name__)
    if kind and kind.__module__.startswith(f"{__package__}."):
        return method
    variances = tuple(name for name in _VARIANCES if hasattr(estimator, f"{name}_"))
    return replace(method, linear=hasattr(estimator, "components_"), variances=variances)
