"""What the two stages of a metric learner take: drawing a sample, and descending on it."""

import math
from dataclasses import dataclass

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.copying import oriented
from dask_dimred.engine.compute.grid import Grid
from dask_dimred.engine.compute.reductions import pass_counts
from dask_dimred.engine.compute.shuffle import shuffle_counts
from dask_dimred.engine.compute.stages import Cost, task_counts
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.numerics.supervised.start import may_try_lda
from dask_dimred.supervised.pools import pool_rows
from dask_dimred.supervised.training import ANCHORS_PER_TASK, STEPS_PER_ROUND, Settings, Start

# A row number, its slot and their sorted copies; and a value of a pool while that is filled.
_BYTES_PER_DRAW, _BYTES_PER_VALUE = 48, 20
# Half a block at a time is picked, sorted by pool, and encoded for its file.
_COPIES_OF_PICKS = 1.5


@dataclass(frozen=True)
class LearningCosts:
    """For a sample of `size` rows, or of as many pairs if `arity` is 2."""

    matrix: Matrix
    budget: Budget
    size: int
    arity: int

    @property
    def _file_bytes(self) -> int:
        shuffled = 0 if self.matrix.sparse else self.arity * self.matrix.dtype.itemsize
        return self.size * self.matrix.n_features * (4 + shuffled)

    @property
    def _files_in_client(self) -> int:
        return 0 if self.matrix.lazy else self._file_bytes

    def drawing(self) -> tuple[Grid, Cost]:
        matrix, budget, draws = self.matrix, self.budget, _BYTES_PER_DRAW * self.size * self.arity
        # The picks of a block take as much room as it does, so a block gets half of what is left.
        reserve = (budget.task - budget.temporaries + draws) // 2
        grid = oriented(matrix, budget, "rows", reserve)
        picks = int(_COPIES_OF_PICKS * max(grid.heights) * matrix.n_features * matrix.value_bytes)
        n_pools = 1 + math.ceil(self.size / pool_rows(matrix.n_features))  # one is held out
        # The first pool is read once more, to measure the scale.
        counts = pass_counts(grid) + shuffle_counts(grid.n_blocks, n_pools)
        counts += task_counts(1, reads=grid.n_blocks) + task_counts(n_pools, writes=2)
        return grid, Cost(
            passes=(1, 1),
            task_memory=grid.memory - grid.fits * max(0, reserve - draws - picks),
            client_memory=draws + self._files_in_client,
            scratch=self._file_bytes - self._files_in_client,
        ).counting(counts)

    def descent(self, settings: Settings, n_components: int, start: Start) -> Cost:
        width, rank = self.matrix.n_features, settings.rank
        pool = min(self.size, pool_rows(width)) * (_BYTES_PER_VALUE * width + 6 * ANCHORS_PER_TASK)
        squares = 64 if may_try_lda(settings.loss, rank, width) else 40
        starting = squares * width**2 * (start is None and rank not in (None, width))
        if isinstance(start, str) and rank:
            starting = 64 * width**2 if start in ("auto", "lda", "pca") else 24 * rank * width
        one_map, tasks = 4 * width * (rank or 1), math.ceil(settings.batch_size / ANCHORS_PER_TASK)
        # In each round a task reads three pools: to judge, to judge against, and to step on.
        rounds = 1 + math.ceil(settings.max_iter / STEPS_PER_ROUND)
        lanes = math.ceil(min(settings.batch_size, self.size) / ANCHORS_PER_TASK)
        counts = task_counts(1, reads=2) + task_counts(rounds * lanes, reads=6)
        return Cost(
            task_memory=self.budget.temporaries + pool + 12 * one_map + starting,
            client_memory=self._files_in_client + 6 * tasks * one_map + 16 * n_components * width,
            remedy="reduce the features with PCA first",
        ).counting(counts)
