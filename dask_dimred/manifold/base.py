"""What the four landmark methods share as estimators."""

from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from dask_dimred import settings
from dask_dimred.cluster.shared_tables import as_array
from dask_dimred.engine.compute.passes import count_rows
from dask_dimred.engine.compute.sampling import resolve_seed
from dask_dimred.engine.compute.stages import explain
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.engine.data.source import describe
from dask_dimred.engine.data.subsets import restore_rows
from dask_dimred.engine.fit.estimator import Estimator
from dask_dimred.engine.fit.provenance import handled_by
from dask_dimred.errors import InputError, warn
from dask_dimred.manifold.embedding import EMBEDDING
from dask_dimred.manifold.landmarks import STRATEGIES, Choice, default_count
from dask_dimred.numerics.blocks import Array
from dask_dimred.parameters import check_choice, check_count, check_seed
from dask_dimred.storage.tables import Table


def report_null_components(eigenvalues: Array) -> None:
    found = int(np.count_nonzero(eigenvalues))
    if found < eigenvalues.size:
        warn(
            f"Only {found:,} of the {eigenvalues.size:,} components have a positive eigenvalue, "
            "and the others are zero in every row. Ask for fewer components."
        )


class LandmarkEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """A subclass stores the parameters below, and fits `eigenvalues_` for each component."""

    n_components: Any
    n_landmarks: int | None
    landmarks: str
    random_state: Any
    eigenvalues_: Array

    _threaded = True

    @property
    def _n_features_out(self) -> int:
        return self.eigenvalues_.size

    def _check_sizes(self, n: int | None) -> None:
        k, m = self.n_components or 1, self.n_landmarks
        if n is not None and n < max(2, k):
            raise InputError(
                f"X has {n:,} sample(s), too few for {k:,} component(s). Give more rows, or ask "
                "for fewer components."
            )
        if m is not None and m <= k and m != n:
            raise InputError(
                f"n_landmarks is {m:,}, and {k:,} component(s) need at least {k + 1:,}. Use more "
                "landmarks, or ask for fewer components."
            )

    def _check(self, matrix: Matrix) -> None:
        if self.n_landmarks is not None:
            check_count("n_landmarks", self.n_landmarks)
        check_choice("landmarks", self.landmarks, STRATEGIES)
        check_seed(self.random_state)
        self._check_sizes(matrix.n_rows)

    def _choice(self, matrix: Matrix, usual: int, fits: Callable[[int], bool]) -> Choice:
        n = count_rows(matrix)
        self._check_sizes(n)
        count = self.n_landmarks or default_count(n, usual, self.n_components or 1, fits)
        choice = Choice(self.landmarks, min(int(count), n), n, resolve_seed(self.random_state))
        why = "as asked" if self.n_landmarks else "the default"
        why = "as many as fit" if not self.n_landmarks and count < min(n, usual) else why
        explain(f"Landmarks: {choice.count:,} of {n:,} rows, {why}")
        return choice


def recorded(choice: Choice) -> dict[str, Any]:
    return {"n_landmarks_": choice.count, "n_samples_fit_": choice.n_rows, "seed_": choice.seed}


class EmbeddingMixin(LandmarkEstimator):
    """A method whose fit places the training rows, and keeps them in `embedding_table_`."""

    embedding_table_: Table

    def _check(self, matrix: Matrix) -> None:
        check_count("n_components", self.n_components)
        super()._check(matrix)

    @property
    def embedding_(self) -> Any:
        """The training rows, embedded: a dask array if they were lazy, and else a NumPy array."""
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
