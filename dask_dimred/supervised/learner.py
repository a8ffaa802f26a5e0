"""What the three metric learners share as estimators."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from dask_dimred import parameters
from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.copying import oriented
from dask_dimred.engine.compute.maps import project_rows
from dask_dimred.engine.compute.sampling import resolve_seed
from dask_dimred.engine.compute.stages import Plan, listed_stage
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.fit.estimator import Estimator, NotConvergedWarning
from dask_dimred.errors import warn
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.supervised.losses import Loss
from dask_dimred.supervised import pools
from dask_dimred.supervised.training import ANCHORS_PER_TASK, Settings, Trained, train

GATHERED, _TRAINED = "draw-rows", "descend"
_FEWER_FEATURES = "reduce the features with PCA first"
# A row number, its slot and their sorted copies; and a value of a pool while that is filled.
_BYTES_PER_DRAW, _BYTES_PER_VALUE = 48, 20
# Half a block at a time is picked, sorted by pool, and packed for its file.
_COPIES_OF_PICKS = 1.5

Drawer = Callable[[Mapping[str, Any], int, np.random.Generator], pools.Draw]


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

    def _learning(
        self, matrix: Matrix, budget: Budget, loss: Loss, shape: tuple[int, int], draw: Drawer
    ) -> Plan:
        """Declare the stages, for up to `shape[0]` samples of `shape[1]` rows each."""
        width, seed = matrix.n_features, resolve_seed(self.random_state)
        k = int(self.n_components or width)
        rank = None if self.diagonal else k
        settings = Settings(loss, rank, int(self.batch_size), int(self.max_iter), seed)
        size = pools.sample_size(shape[0], width, settings.batch_size * settings.max_iter)
        draws = _BYTES_PER_DRAW * size * shape[1]
        # The picks of a block take as much room as it does, so a block gets half of what is left.
        reserve = (budget.task - budget.temporaries + draws) // 2
        grid = oriented(matrix, budget, "rows", reserve)
        picks = draws + int(_COPIES_OF_PICKS * max(grid.heights) * width * matrix.value_bytes)
        drawing = grid.memory - grid.fits * max(0, reserve - picks)

        def gather(done: Mapping[str, Any]) -> pools.Pools:
            rng = np.random.default_rng([seed, 20])
            return pools.gather(grid, draw(done, size, rng).dealt(rng), matrix.working)

        files = size * width * (4 + (0 if matrix.sparse else shape[1] * matrix.dtype.itemsize))
        here, map_bytes = files * (not matrix.lazy), 4 * width * (rank or 1)
        in_pool, lanes = (
            min(size, pools.pool_rows(width)),
            -(-settings.batch_size // ANCHORS_PER_TASK),
        )
        starting = 40 * width**2 * (rank not in (None, width))
        in_task = in_pool * (_BYTES_PER_VALUE * width + 6 * ANCHORS_PER_TASK) + 12 * map_bytes
        stages = [
            *grid.stages,
            listed_stage(GATHERED, gather, (1, 1), drawing, draws + here, files - here),
            listed_stage(
                _TRAINED,
                lambda done: train(done[GATHERED], settings),
                task_memory=budget.temporaries + in_task + starting,
                client_memory=here + 6 * lanes * map_bytes + 16 * k * width,
                remedy=_FEWER_FEATURES,
            ),
        ]
        return Plan(stages, {"seed_": seed}, "adam")

    def _conclude(self, results: Mapping[str, Any]) -> dict[str, Any]:
        drawn: pools.Pools = results[GATHERED]
        trained: Trained = results[_TRAINED]
        if not trained.converged:
            warn(
                f"The loss had not settled after max_iter={self.max_iter} steps, so a better "
                "metric may exist. Raise max_iter.",
                NotConvergedWarning,
            )
        inverse = np.divide(1, drawn.scale, out=np.zeros(drawn.scale.size), where=drawn.scale > 0)
        if self.diagonal:
            weights = np.abs(trained.weights) * (inverse > 0)
            kept = np.sort(np.argsort(-weights, kind="stable")[: self.n_components])
            components = np.zeros((kept.size, weights.size))
            components[np.arange(kept.size), kept] = (weights * inverse)[kept]
        else:
            components = trained.weights * inverse
        return {
            "components_": components,
            "loss_history_": trained.losses,
            "validation_history_": trained.judged if drawn.sizes[0] else np.empty(0),
            "n_iter_": trained.steps,
            "n_samples_used_": int(drawn.sizes.sum()),
            "empty_features_": drawn.left_out,
        }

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
