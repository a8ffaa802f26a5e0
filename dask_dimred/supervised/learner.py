"""What the three metric learners share as estimators."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from dask_dimred import parameters
from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.grid import Grid
from dask_dimred.engine.compute.maps import project_rows
from dask_dimred.engine.compute.sampling import resolve_seed
from dask_dimred.engine.compute.stages import Plan, Stage
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.fit.estimator import Estimator, NotConvergedWarning
from dask_dimred.errors import warn
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.extent import Extent
from dask_dimred.numerics.supervised.losses import Loss
from dask_dimred.supervised.costs import LearningCosts
from dask_dimred.supervised.pools import Draw, Pools, gather, sample_size
from dask_dimred.supervised.training import Settings, Start, Trained, train

# Draws so many rows, or pairs, from the labels or the lists of pairs.
Drawer = Callable[[Any, int, np.random.Generator], Draw]


def _fill_pools(draw: Drawer, population: Any, size: int, seed: int, grid: Grid) -> Pools:
    rng = np.random.default_rng([seed, 20])
    return gather(grid, draw(population, size, rng).dealt(rng), grid.matrix.working)


class MetricLearner(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """A subclass plans with `_learning`."""

    components_: Array

    _threaded = True

    def __init__(
        self,
        n_components: int | None = None,
        *,
        diagonal: bool = False,
        max_iter: int = 2000,
        batch_size: int = 512,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.diagonal = diagonal
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.random_state = random_state

    def _check(self, matrix: Matrix) -> None:
        parameters.check_flag("diagonal", self.diagonal)
        parameters.check_count("max_iter", self.max_iter)
        parameters.check_count("batch_size", self.batch_size)
        parameters.check_seed(self.random_state)
        parameters.check_components(self.n_components, matrix.n_features)

    @property
    def _tolerance(self) -> float | None:
        return None

    def _learning(
        self,
        matrix: Matrix,
        budget: Budget,
        loss: Loss,
        draw: Drawer,
        population: Any,
        shape: tuple[int, int],
        start: Start = None,
    ) -> Plan:
        """Declare the stages. The `population` has `shape[0]` samples of `shape[1]` rows each."""
        width, seed = matrix.n_features, resolve_seed(self.random_state)
        k = int(self.n_components or width)
        if isinstance(start, np.ndarray) and not self.diagonal:
            k = len(start)
        rank = None if self.diagonal else k
        settings = Settings(
            loss, rank, int(self.batch_size), int(self.max_iter), seed, self._tolerance
        )
        size = sample_size(shape[0], width, settings.batch_size * settings.max_iter)
        costs = LearningCosts(matrix, budget, size, arity=shape[1])

        grid, cost = costs.drawing()
        pools = Stage("draw-rows", _fill_pools, draw, population, size, seed, grid, cost=cost)
        cost = costs.descent(settings, k, start)
        trained = Stage("descend", train, pools, settings, start, self._watch, cost=cost)
        return Plan([pools, trained], {"seed_": seed}, "adam")

    def _watch(self, drawn: Pools, steps: int, loss: float, weights: Array) -> None:
        """Hear of the first map, and of that after each round."""

    def _components(self, drawn: Pools, weights: Array) -> Array:
        """Turn a map of standardised rows into one of the rows in their own units."""
        inverse = np.divide(1, drawn.scale, out=np.zeros(drawn.scale.size), where=drawn.scale > 0)
        if not self.diagonal:
            return weights * inverse
        weights = np.abs(weights) * (inverse > 0)
        kept = np.sort(np.argsort(-weights, kind="stable")[: self.n_components])
        components = np.zeros((kept.size, weights.size))
        components[np.arange(kept.size), kept] = (weights * inverse)[kept]
        return components

    def _conclude(self, drawn: Pools, trained: Trained) -> dict[str, Any]:
        if not trained.converged:
            warn(
                f"The loss had not settled after max_iter={self.max_iter} steps, so a better "
                "metric may exist. Raise max_iter.",
                NotConvergedWarning,
            )
        return {
            "components_": self._components(drawn, trained.weights),
            "loss_history_": trained.losses,
            "validation_history_": trained.judged if drawn.sizes[0] else np.empty(0),
            "n_iter_": trained.steps,
            "n_samples_used_": int(drawn.sizes.sum()),
            "empty_features_": drawn.left_out,
            "extent_": None if drawn.centre is None else np.stack([drawn.centre, drawn.scale]),
        }

    def _extent(self) -> Extent | None:
        return Extent.of_features(self.n_samples_used_, getattr(self, "extent_", None))

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def get_mahalanobis_matrix(self) -> Array:
        """Give M, for which the learnt squared distance is `(a - b) @ M @ (a - b)`."""
        check_is_fitted(self)
        return self.components_.T @ self.components_

    def transform(self, X: Any) -> Any:
        """Give `X @ components_.T`, in which the learnt distance is Euclidean, in one pass.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)

        Returns
        -------
        array of shape (n_rows, n_components)
            Lazy if X is.
        """
        matrix = self._new_rows(X)
        return project_rows(
            matrix, "apply-metric", self.empty_features_, weights=self.components_.T
        )
