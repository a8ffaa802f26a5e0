"""UMAP: neighbours, their fuzzy union, a layout of groups of rows, and then one of all rows."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from dask_dimred import settings
from dask_dimred.cluster.shared_tables import as_array
from dask_dimred.engine.compute.stages import Plan, Stage, explain
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.subsets import restore_rows
from dask_dimred.errors import InputError
from dask_dimred.graph.embedding import Embedding, in_row_order
from dask_dimred.graph.fit import GraphFit, SearchRequest
from dask_dimred.graph.knn import KnnGraph, knn_graph
from dask_dimred.graph.neighbour_lists import LISTS, neighbour_lists
from dask_dimred.graph.partitions import Sizes, fuzzy_graph
from dask_dimred.graph.request import nearest_others, nearest_with_itself, search_request
from dask_dimred.manifold.base import GraphEstimator
from dask_dimred.manifold.landmarks import LandmarkChoice, landmarks_for_graph
from dask_dimred.manifold.umap.coarse import coarsen
from dask_dimred.manifold.umap.given_start import checked_start, unless_unplaced
from dask_dimred.manifold.umap.layout import as_scores, epochs_by_round, lay_out
from dask_dimred.manifold.umap.not_offered import refuse_what_is_not_offered, warn_of_labels
from dask_dimred.manifold.umap.placing import place_among_neighbours
from dask_dimred.manifold.umap.quality import REFERENCE_ROWS, Quality, measure, report_flaws
from dask_dimred.manifold.umap.start import lay_out_coarse
from dask_dimred.numerics.manifold.forces import Curve, Descent, fit_curve
from dask_dimred.parameters import (
    check_at_least,
    check_count,
    check_flag,
    check_jobs,
    check_keywords,
    check_seed,
    check_verbose,
    is_number,
    minkowski_power,
    require,
)
from dask_dimred.storage.tables import Table

_EPOCHS_OF_ONE_PARTITION, _EPOCHS_OF_GROUPS, _EPOCHS_IN_ROUNDS = 500, 300, 150
# Rows that start at their group's place need less than a full step.
_STEP_IN_ROUNDS = 0.3
_LARGEST = 1000
_RANGES = {
    "spread": (1 / _LARGEST, _LARGEST),
    "learning_rate": (1 / _LARGEST, _LARGEST),
    "set_op_mix_ratio": (0, 1),
    "local_connectivity": (0, _LARGEST),
    "repulsion_strength": (0, _LARGEST),
}
_RANGES_OF_CURVE = {"a": (1 / _LARGEST, _LARGEST), "b": (1 / _LARGEST, 5)}


class UMAP(GraphEstimator):
    """A picture in which rows lie close to their neighbours: uniform manifold approximation.

    A fit takes three passes and a neighbour search. Beyond 30,000 rows, the graph is cut into
    partitions of up to 1.25 million edges, and a task holds one of those, in about 100 MB.

    Parameters
    ----------
    n_neighbors : int, default=15
        The row itself counts. More show the larger structure, and fewer the finer.
    n_components : int, default=2
        The columns of the layout.
    metric : str, default="euclidean"
        Any of `NearestNeighbors`, or "precomputed". X is then a square sparse graph or dense matrix
        of distances, and `transform` takes the distances to the training rows. With no features,
        "pca" starts as "spectral" does, and the connected components start in a random order.
    min_dist : float, default=0.1
        How tightly neighbours are packed, from 0 to `spread`.
    spread : float, default=1.0
        The scale of the layout.
    n_epochs : int, optional
        By default 500, or 150 in partitions, whose rows start from a layout of 10,000 groups.
    learning_rate : float, default=1.0
        The first step, in units of `spread`. It falls to 0 over the epochs.
    negative_sample_rate : int, default=5
        The random rows that push a row away, for each neighbour that pulls it.
    init : {"pca", "spectral", "random"} or ndarray, default="pca"
        The first two give each connected component a place by its centre in X. Within it, "pca"
        keeps the large distances best, and "spectral" unrolls a curved sheet. An array of shape
        (n_samples, n_components) is rescaled. In partitions, a group starts at one of its rows.
        The rows that are missing, or that `obs_mask` leaves out, may have any value in it.
        umap-learn's "auto" selects "pca", and its "tswspectral" selects "spectral".
    neighbors_algorithm : str, default="auto"
        How neighbours are searched for: any `algorithm` of `NearestNeighbors`.
    target_recall : float, default=0.98
        The share of the true neighbours that the search must find. At 1 it is exact.
    random_state : int, RandomState or None
        One seed gives one picture, under any chunking and any number of workers.
    metric_kwds : dict, optional
        `{"p": p}` gives the power of the metric "minkowski". Other keys are refused.
    a, b : float, optional
        Given together, they become `a_` and `b_`, and `min_dist` and `spread` have no bearing.
    set_op_mix_ratio : float, default=1.0
        At 1, two rows are joined if either is the other's neighbour. Towards 0, an edge fades
        unless both are, so outliers come loose. It keeps at least 1/256 of a full weight.
    local_connectivity : float, default=1.0
        How many of a row's nearest distinct neighbours get the full weight.
    repulsion_strength : float, default=1.0
        Multiplies the force with which random rows push.

    Other Parameters
    ----------------
    n_jobs, low_memory, angular_rp_forest, force_approximation_algorithm, transform_queue_size
        These tune umap-learn's search, and have no bearing here. Dask's scheduler shares out the
        work, and `target_recall` sets the accuracy.
    transform_seed : int, default=42
        Has no bearing, since `transform` draws no random numbers.
    verbose, tqdm_kwds
        Have no bearing. The setting `dimred.progress` shows progress.
    target_metric : {"categorical", None}, default="categorical"
        Labels are never used, and `fit` warns if it gets some. None says that you know.
    target_n_neighbors, target_metric_kwds, target_weight
        Supervised UMAP is not offered. Any value but the default is refused.
    densmap, dens_lambda, dens_frac, dens_var_shift, output_dens
        densMAP is not offered. Any value but the default is refused.
    output_metric, output_metric_kwds, transform_mode, unique, disconnection_distance
        Not offered. Any value but the default is refused.
    precomputed_knn
        Refused. Use `fit(X, neighbors=...)`, or `metric="precomputed"`.

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
    neighbors_kept_ : float
        The share of a row's neighbours in the graph, up to 30, that are also its nearest rows in
        the layout. It is measured on 1,000 rows, and falls as the rows get more.
    trustworthiness_ : float
        From 0.5 for a random layout to 1, on the same rows. A warning comes below 0.7. It is NaN
        under precomputed distances.
    n_strays_ : int
        The rows that lie far from all their neighbours, or far outside the picture. A warning
        comes above 0.1%, or for any that lie outside.
    a_, b_ : float
        Rows at a distance d in the layout have the closeness `1 / (1 + a_ * d**(2 * b_))`.
    recall_ : float
        The measured share of true neighbours that the search finds.
    n_epochs_, n_partitions_, n_samples_fit_, n_features_in_, n_passes_, seed_ : int
    empty_features_, empty_samples_ : ndarray of int
        The columns that are NaN in every row, and the rows that are in every column.
    preprocessing_ : record or None
        The steps of `open_matrix` that new data are given. Its fields are private.

    Examples
    --------
    >>> import dask.array as da
    >>> from sklearn.datasets import load_digits
    >>> from dask_dimred import UMAP
    >>> X = da.from_array(load_digits().data, chunks=(500, 64))
    >>> model = UMAP(random_state=0)
    >>> model.fit_transform(X).shape
    (1797, 2)
    >>> model.trustworthiness_ > 0.98
    True
    """

    a_: float
    b_: float
    # A job's step `neighbors` shares this search: it has so many neighbours, and may want them.
    _shared_neighbours, _lists_wanted = 0, False

    def __init__(
        self,
        n_neighbors: int = 15,
        n_components: int = 2,
        *,
        metric: str = "euclidean",
        min_dist: float = 0.1,
        spread: float = 1.0,
        n_epochs: int | None = None,
        learning_rate: float = 1.0,
        negative_sample_rate: int = 5,
        init: Any = "pca",
        neighbors_algorithm: str = "auto",
        target_recall: float = 0.98,
        random_state: Any = None,
        metric_kwds: dict[str, Any] | None = None,
        a: float | None = None,
        b: float | None = None,
        set_op_mix_ratio: float = 1.0,
        local_connectivity: float = 1.0,
        repulsion_strength: float = 1.0,
        n_jobs: int | None = -1,
        low_memory: bool = True,
        angular_rp_forest: bool = False,
        force_approximation_algorithm: bool = False,
        transform_queue_size: float = 4.0,
        transform_seed: Any = 42,
        verbose: bool | int = False,
        tqdm_kwds: dict[str, Any] | None = None,
        target_metric: str | None = "categorical",
        target_n_neighbors: int = -1,
        target_metric_kwds: dict[str, Any] | None = None,
        target_weight: float = 0.5,
        densmap: bool = False,
        dens_lambda: float = 2.0,
        dens_frac: float = 0.3,
        dens_var_shift: float = 0.1,
        output_dens: bool = False,
        output_metric: str = "euclidean",
        output_metric_kwds: dict[str, Any] | None = None,
        transform_mode: str = "embedding",
        unique: bool = False,
        disconnection_distance: float | None = None,
        precomputed_knn: Any = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_components = n_components
        self.metric = metric
        self.min_dist = min_dist
        self.spread = spread
        self.n_epochs = n_epochs
        self.learning_rate = learning_rate
        self.negative_sample_rate = negative_sample_rate
        self.init = init
        self.neighbors_algorithm = neighbors_algorithm
        self.target_recall = target_recall
        self.random_state = random_state
        self.metric_kwds = metric_kwds
        self.a = a
        self.b = b
        self.set_op_mix_ratio = set_op_mix_ratio
        self.local_connectivity = local_connectivity
        self.repulsion_strength = repulsion_strength
        self.n_jobs = n_jobs
        self.low_memory = low_memory
        self.angular_rp_forest = angular_rp_forest
        self.force_approximation_algorithm = force_approximation_algorithm
        self.transform_queue_size = transform_queue_size
        self.transform_seed = transform_seed
        self.verbose = verbose
        self.tqdm_kwds = tqdm_kwds
        self.target_metric = target_metric
        self.target_n_neighbors = target_n_neighbors
        self.target_metric_kwds = target_metric_kwds
        self.target_weight = target_weight
        self.densmap = densmap
        self.dens_lambda = dens_lambda
        self.dens_frac = dens_frac
        self.dens_var_shift = dens_var_shift
        self.output_dens = output_dens
        self.output_metric = output_metric
        self.output_metric_kwds = output_metric_kwds
        self.transform_mode = transform_mode
        self.unique = unique
        self.disconnection_distance = disconnection_distance
        self.precomputed_knn = precomputed_knn

    def fit(self, X: Any, y: Any = None, *, neighbors: Any = None) -> Self:
        """Lay the rows out now, on the active Dask scheduler.

        Parameters
        ----------
        X : dask array, zarr.Array, NumPy array, SciPy sparse or data frame
            Of shape (n_samples, n_features), in any chunking.
        y : ignored
            umap-learn would use it, so it gets a warning unless `target_metric` is None.
        neighbors : NearestNeighbors, optional
            A search fitted on X, with any `n_neighbors`. Its index, algorithm and target recall
            are used, which saves two passes. A sample of the rows is compared with X.

        Returns
        -------
        self
            A fit that fails leaves the estimator as it was.
        """
        matrix = self._training_data(X, y)
        if y is not None and self.target_metric is not None:
            self._check(matrix)  # an error says more than the warning
            warn_of_labels()
        return self._fit(matrix, neighbors=neighbors)

    def _stages(self, fit: GraphFit) -> Plan:
        n, width, k = fit.n_rows, int(self.n_components), int(self.n_neighbors) - 1
        connectivity, mix = float(self.local_connectivity), float(self.set_op_mix_ratio)
        first, rounds, choices = self._descents(Sizes(fit))
        drawn = LandmarkChoice("uniform", min(n, REFERENCE_ROWS), n, fit.seed, spare=True)
        init = checked_start(self.init, fit.matrix, width)

        sample = unless_unplaced(init, landmarks_for_graph(fit, drawn))
        graph = knn_graph(fit, sample)
        fuzzy = fuzzy_graph(fit, graph, k, connectivity, mix)
        coarse = coarsen(fit, fuzzy)
        nodes = lay_out_coarse(fit, graph, coarse, init, width, first)
        layout = lay_out(fit, fuzzy, coarse, nodes, width, rounds)
        quality = measure(fit, sample, graph, fuzzy, layout, width)
        scores = Stage("scale-layout", as_scores, layout, self._unit)
        embedding = in_row_order(fit, graph, scores, width, Sizes(fit).count)
        choices |= {"n_samples_fit_": n, "seed_": fit.seed}
        lists = [neighbour_lists(fit, graph, self._shared_neighbours)] if self._lists_wanted else []
        return Plan((graph, quality, embedding, *lists), choices)

    @property
    def _unit(self) -> float:
        """The length in the result of one unit of the layout."""
        return float(self.spread) if self.a is None else 1.0

    def _curve(self) -> Curve:
        if self.a is None or self.b is None:
            return fit_curve(self.min_dist / self.spread)
        return Curve(float(self.a), float(self.b))

    def _descents(self, sizes: Sizes) -> tuple[Descent, Descent, dict[str, Any]]:
        """Give the descents of the coarse graph and of the rounds, and what the model keeps."""
        curve, whole, repulsion = self._curve(), sizes.count == 1, float(self.repulsion_strength)
        epochs = int(self.n_epochs or (_EPOCHS_OF_ONE_PARTITION if whole else _EPOCHS_IN_ROUNDS))
        step, rate = float(self.learning_rate), int(self.negative_sample_rate)
        first = Descent(curve, epochs if whole else _EPOCHS_OF_GROUPS, step, rate, repulsion)
        rounds = Descent(curve, epochs, _STEP_IN_ROUNDS * step, rate, repulsion)
        how = f"{len(epochs_by_round(sizes, rounds))} rounds over {sizes.count:,} partitions"
        explain(f"The layout takes {epochs:,} epochs, in {'one task' if whole else how}")
        a = curve.a / self._unit ** (2 * curve.b)
        choices = {"a_": a, "b_": curve.b, "n_epochs_": epochs, "n_partitions_": sizes.count}
        return first, rounds, choices

    def _search(self, matrix: Matrix) -> SearchRequest:
        criterion = nearest_with_itself(self.n_neighbors, matrix)
        if self._shared_neighbours > criterion.k:
            criterion = nearest_others(self._shared_neighbours, matrix)
        p = minkowski_power(self.metric, 2, self.metric_kwds, "metric_kwds")
        return search_request(self, matrix, criterion, self.metric, p=p)

    def _check(self, matrix: Matrix) -> None:
        for name in ("n_components", "negative_sample_rate"):
            check_count(name, getattr(self, name))
        if self.n_epochs is not None:
            check_count("n_epochs", self.n_epochs)
        if (self.a is None) != (self.b is None):
            raise InputError("Only one of a and b is given. Give both, or min_dist and spread.")
        for name, (low, high) in (_RANGES | ({} if self.a is None else _RANGES_OF_CURVE)).items():
            value = getattr(self, name)
            holds = is_number(value) and low <= value <= high
            require(holds, name, value, f"a number from {low} to {high:,}")
        holds = is_number(self.min_dist) and 0 <= self.min_dist <= self.spread
        require(holds, "min_dist", self.min_dist, f"a number from 0 to spread, {self.spread}")
        check_seed(self.random_state)
        self._check_without_bearing()
        refuse_what_is_not_offered(self)
        self._search(matrix)
        checked_start(self.init, matrix, int(self.n_components))

    def _check_without_bearing(self) -> None:
        check_jobs(self.n_jobs)
        check_verbose(self.verbose)
        for name in ("low_memory", "angular_rp_forest", "force_approximation_algorithm"):
            check_flag(name, getattr(self, name))
        check_at_least("transform_queue_size", self.transform_queue_size, 0)
        check_seed(self.transform_seed, "transform_seed")
        check_keywords("tqdm_kwds", self.tqdm_kwds)

    def _conclude(
        self, graph: KnnGraph, quality: Quality, embedding: Embedding, *lists: Table
    ) -> dict[str, Any]:
        report_flaws(graph.index.n_rows, quality)
        return {
            "neighbourhood_": replace(graph.search, k=int(self.n_neighbors) - 1),
            "embedding_table_": embedding.table,
            "neighbors_kept_": quality.neighbors_kept,
            "trustworthiness_": quality.trustworthiness,
            "n_strays_": quality.n_strays,
            "recall_": graph.recall,
            "empty_features_": graph.index.metric.left_out,
            **({"neighbour_lists_": lists[0]} if lists else {}),
        }

    def _hand_over_lists(self) -> tuple[Any, Any]:
        """Give the distances and ids of the shared search, which a saved model does not keep."""
        table = self.__dict__.pop("neighbour_lists_")
        distances, ids = (as_array(table, name, settings.block_size()) for name in LISTS)
        if present := self._present_samples(len(ids)):
            ids = ids.map_blocks(present.places, dtype=np.int64)
            return restore_rows(distances, present), restore_rows(ids, present)
        return distances, ids

    def transform(self, X: Any) -> Any:
        """Place each new row by itself among its nearest training rows, in one pass.

        The layout stays as it is. A training row that the search finds lands on its place in
        `embedding_`, or on that of one of its copies. A row that is like no training row is placed
        among them all the same.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)

        Returns
        -------
        array of shape (n_rows, n_components)
            Lazy if X is.
        """
        matrix, curve = self._new_rows(X), Curve(self.a_, self.b_)
        search, embedding = self.neighbourhood_, self.embedding_table_
        connectivity = float(self.local_connectivity)
        return place_among_neighbours(search, embedding, curve, connectivity, matrix)
