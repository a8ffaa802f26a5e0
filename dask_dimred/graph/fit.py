"""What every stage of a graph method knows before any of them runs."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.stages import SMALLER_CHUNKS, Cost
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.neighbors.index import Criterion, Index
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.search.metric import Metric


@dataclass(frozen=True)
class SearchRequest:
    """What a method asks of its neighbour search. `reused` is the index of one that is fitted."""

    criterion: Criterion
    metric: Metric
    metric_as_asked: str
    algorithm: str
    target_recall: float
    reused: Index | None = None


class MarkedRows(Protocol):
    """The ascending numbers of the landmarks, and of the rows on which quality is measured."""

    @property
    def numbers(self) -> Array: ...

    @property
    def trial_numbers(self) -> Array: ...


@dataclass
class GraphFit:
    """One fit of a graph method, on rows that have been counted."""

    matrix: Matrix
    budget: Budget
    request: SearchRequest
    seed: int
    _held: int = field(default=0, init=False)

    @property
    def n_rows(self) -> int:
        return int(self.matrix.data.shape[0])

    @property
    def k(self) -> int:
        """The neighbours of a row, itself aside; 0 under a radius."""
        return self.request.criterion.k

    def cost(
        self, stored: int = 0, *, client_memory: int = 0, remedy: str = SMALLER_CHUNKS, **rest: Any
    ) -> Cost:
        """Give the cost of the next stage, which leaves `stored` bytes in tables.

        For data in memory the tables are in memory too, beside those of all earlier stages.
        """
        if self.matrix.lazy:
            return Cost(client_memory=client_memory, scratch=stored, remedy=remedy, **rest)
        self._held += stored
        remedy = "" if remedy == SMALLER_CHUNKS else f"{remedy}, or "
        return Cost(
            client_memory=client_memory + self._held, remedy=f"{remedy}open X from a store", **rest
        )
