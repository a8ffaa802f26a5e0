"""What every stage of a graph method knows before any of them runs."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.shuffle import shuffle_counts
from dask_dimred.engine.compute.stages import SMALLER_CHUNKS, Cost, Counts, task_counts
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.neighbors.index import Criterion, Index
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.search.metric import Metric

_GRAPH_ARRAYS = 3
# The batches that one's edges reach: about 6 on a surface, and dozens in many dimensions.
_NEAR_BATCHES = 12


@dataclass(frozen=True)
class SearchRequest:
    """What a method asks of its neighbour search. `reused` is the index of one that is fitted.

    A `weighted` graph is one whose lengths the method uses, and not only its edges. A method that
    goes `by_entries` takes k + 1 stored entries of each row of a precomputed graph, so one more
    neighbour where the row itself is not among them.
    """

    criterion: Criterion
    metric: Metric
    metric_as_asked: str
    algorithm: str
    target_recall: float
    reused: Index | None = None
    weighted: bool = True
    by_entries: bool = False

    @property
    def precomputed(self) -> bool:
        """Whether X holds the distances themselves."""
        return self.metric.precomputed


class MarkedRows(Protocol):
    """The ascending numbers of the landmarks, and of the rows on which quality is measured."""

    @property
    def numbers(self) -> Array: ...

    @property
    def trial_numbers(self) -> Array: ...


@dataclass
class GraphFit:
    """One fit of a graph method, on rows that have been counted.

    `n_batches` is the expected number of the graph's batches, once `knn_graph` is declared.
    """

    matrix: Matrix
    budget: Budget
    request: SearchRequest
    seed: int
    n_batches: int = field(default=0, init=False)
    _held: int = field(default=0, init=False)

    @property
    def n_rows(self) -> int:
        return int(self.matrix.data.shape[0])

    @property
    def k(self) -> int:
        """The neighbours of a row, itself aside; 0 under a radius."""
        return self.request.criterion.k

    def per_batch(self, *, reads: float = _GRAPH_ARRAYS, writes: float = 0) -> Counts:
        """Count a task for each batch, which by default reads its edges and writes nothing."""
        return task_counts(self.n_batches, reads=reads, writes=writes)

    def lookups(self, arrays: int) -> int:
        """Count the reads in which a batch looks up its neighbours in some arrays."""
        return arrays * min(self.n_batches, _NEAR_BATCHES)

    def edge_shuffle(self) -> Counts:
        """Count a shuffle of edges to the batches of their targets, which are mostly near."""
        return shuffle_counts(self.n_batches, self.n_batches, _NEAR_BATCHES)

    def cost(
        self, stored: int = 0, *, client_memory: int = 0, remedy: str = SMALLER_CHUNKS, **rest: Any
    ) -> Cost:
        """Give the cost of the next stage, which leaves `stored` bytes in tables.

        For data in memory the tables are in memory too, beside those of all earlier stages.

        Unless it has passes or its own `tasks`, each batch is taken to read its edges in a task,
        and to write as many arrays if any are stored. `Cost.counting` says otherwise.
        """
        if "passes" not in rest and "tasks" not in rest:
            usual = self.per_batch(writes=_GRAPH_ARRAYS * bool(stored))
            rest = {"tasks": int(usual.tasks), "requests": int(usual.requests), **rest}
        if self.matrix.lazy:
            return Cost(client_memory=client_memory, scratch=stored, remedy=remedy, **rest)
        self._held += stored
        remedy = "" if remedy == SMALLER_CHUNKS else f"{remedy}, or "
        return Cost(
            client_memory=client_memory + self._held, remedy=f"{remedy}open X from a store", **rest
        )
