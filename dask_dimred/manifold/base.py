"""What the methods that keep an embedding share as estimators."""

from abc import abstractmethod
from typing import Any, Self

import dask.array as da
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from dask_dimred import settings
from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.shared_tables import as_array
from dask_dimred.engine.compute.passes import count_rows
from dask_dimred.engine.compute.sampling import resolve_seed
from dask_dimred.engine.compute.stages import Plan
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.engine.data.source import describe
from dask_dimred.engine.data.subsets import restore_rows
from dask_dimred.engine.fit.estimator import Estimator
from dask_dimred.engine.fit.provenance import handled_by
from dask_dimred.graph.embedding import EMBEDDING
from dask_dimred.graph.fit import GraphFit, SearchRequest
from dask_dimred.graph.request import reusing
from dask_dimred.graph.search import GraphSearch
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.extent import Extent
from dask_dimred.numerics.search.metric import PRECOMPUTED
from dask_dimred.storage.tables import Table


class EmbeddingMixin(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
    """For an `Estimator` whose fit places the training rows, in `embedding_table_`."""

    embedding_table_: Table

    _threaded = True

    @property
    def _n_features_out(self) -> int:
        return self.embedding_table_.layouts[EMBEDDING].shape[1]

    @property
    def embedding_(self) -> Any:
        """The training rows, embedded: a dask array if they were lazy, and else a NumPy array.

        It does not depend on the input, and so lacks the rows' names, which `fit_transform` keeps.
        """
        check_is_fitted(self)
        scores = as_array(self.embedding_table_, EMBEDDING, settings.block_size())
        if present := self._present_samples(len(scores)):
            return restore_rows(scores, present)
        return scores if isinstance(scores, da.Array) else scores.copy()

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> Any:
        """Fit as `fit` does, and give `embedding_`, which takes no further pass."""
        scores = self.fit(X, y, **options).embedding_
        if not isinstance(scores, da.Array):
            return scores
        return describe(scores, handled_by(self, as_matrix(X)).source.of_results())


class GraphEstimator(EmbeddingMixin, Estimator):
    """A method on the kNN graph supplies `_check`, `_search`, `_stages` and `_conclude`.

    Its `fit` can then reuse a fitted search.
    """

    random_state: Any
    neighbourhood_: GraphSearch

    @abstractmethod
    def _search(self, matrix: Matrix) -> SearchRequest:
        """Say which neighbours the graph joins, and refuse wrong parameters of the search."""

    @abstractmethod
    def _stages(self, fit: GraphFit) -> Plan:
        """Make the choices, and declare the stages."""

    @property
    def _precomputed(self) -> bool:
        """Whether X is to hold distances, and not features."""
        return getattr(self, "metric", None) == PRECOMPUTED

    def _training_data(self, X: Any, y: Any) -> Matrix:
        matrix = as_matrix(X)  # to leave out a row of distances would leave its column behind
        return matrix.without_gaps() if self._precomputed else matrix

    def _plan(self, matrix: Matrix, budget: Budget, neighbors: Any = None) -> Plan:
        count_rows(matrix)
        self._check(matrix)  # again, if their number was unknown
        request = reusing(self._search(matrix), neighbors, matrix)
        return self._stages(GraphFit(matrix, budget, request, resolve_seed(self.random_state)))

    @property
    def _fitted_search(self) -> GraphSearch:
        return self.neighbourhood_

    def _extent(self) -> Extent | None:
        index = self._fitted_search.index
        return None if index.metric.precomputed else index.extent

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._precomputed
        return tags

    def _known_gaps(self, matrix: Matrix, neighbors: Any = None) -> Array:
        if reusing(self._search(matrix), neighbors, matrix).reused is None:
            return super()._known_gaps(matrix)
        return neighbors._empty_samples

    def fit(self, X: Any, y: Any = None, *, neighbors: Any = None) -> Self:
        """Fit the model now, on the active Dask scheduler.

        Parameters
        ----------
        X : dask array, zarr.Array, NumPy array, SciPy sparse or data frame
            Of shape (n_samples, n_features), in any chunking. Precomputed distances are of shape
            (n_samples, n_samples).
        y : ignored
        neighbors : NearestNeighbors, optional
            A search fitted on X, with any `n_neighbors`. Its index, algorithm and target recall
            are used, which saves two passes. A sample of the rows is compared with X.

        Returns
        -------
        self
            A fit that fails leaves the estimator as it was.
        """
        return self._fit(self._training_data(X, y), neighbors=neighbors)
