"""The sizes that follow from a request for an index, and what its stages cost."""

import math
from dataclasses import dataclass

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.grid import Grid, cut
from dask_dimred.engine.compute.reductions import pass_counts
from dask_dimred.engine.compute.sampling import sample_indices
from dask_dimred.engine.compute.shuffle import FAN_OUT, levels_for, receipt_bytes, shuffle_counts
from dask_dimred.engine.compute.stages import Cost, Counts, explain, task_counts
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.neighbors.choice import (
    USUAL_ENTRIES,
    Sizes,
    choose_algorithm,
    choose_sizes,
    expected_row_bytes,
    is_counted,
    may_link,
)
from dask_dimred.neighbors.probing import MOST_PROBED_IN_CLIENT
from dask_dimred.neighbors.recall import recall_sample_size
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.search.metric import Metric
from dask_dimred.numerics.search.sketch import SKETCH_WIDTH, basis_bytes
from dask_dimred.numerics.search.walk import DEGREE
from dask_dimred.storage.tables import files_of_rows

_SAMPLE_PER_CENTRE = 128
# The client learns fewer centres where their sample would take more bytes than this.
_SAMPLE_BYTES, _MOST_CENTRES = 192 * 2**20, (16, 1024)
# The sample is alive as it was read, prepared and selected, and twice in k-means.
_COPIES_OF_THE_SAMPLE = 5
_MOST_PIECES = 2**14
# What the client holds for a task, and a part's headers in its file for each byte of its receipts.
_TASK_BYTES, _HEADERS = 10_000, 4
_LEAST_SAMPLE = 2048
# A piece is alive as it was read, prepared, and encoded for its file.
COPIES_OF_A_PIECE = 4
# The client and one last task write the centres, the list of leaves and the recall sample.
_SMALL_ARRAYS = 8


@dataclass(frozen=True)
class Request:
    """What an estimator asks of its index. If it `may_link`, the data decide on a graph.

    A metric that is `fitted` is that of earlier rows, and learns nothing from these.
    """

    algorithm: str
    metric: Metric
    k: int
    target_recall: float
    seed: int
    may_link: bool = False
    fitted: bool = False

    @classmethod
    def of(
        cls, asked: str, shape: tuple[int, int], metric: Metric, k: int, target: float, seed: int
    ) -> "Request":
        """Choose the algorithm for rows of some shape."""
        algorithm = choose_algorithm(asked, *shape, metric, target)
        linking = algorithm == "partition" and may_link(asked, *shape, metric)
        return cls(algorithm, metric, k, target, seed, linking)


@dataclass(frozen=True)
class Build:
    """A request for an index of n rows, and the sizes and costs that follow from it."""

    matrix: Matrix
    budget: Budget
    request: Request
    n: int

    @property
    def expected_row_bytes(self) -> int:
        return expected_row_bytes(self.matrix, self.request.metric)

    @property
    def arrays_of_a_segment(self) -> int:
        return (
            1 + files_of_rows(self.request.metric.sparse) + (self.request.algorithm == "nndescent")
        )

    def sizes(self, row_bytes: int) -> Sizes:
        request = self.request
        return choose_sizes(request.algorithm, self.n, request.metric, row_bytes, self.budget)

    def routes(self, row_bytes: int) -> tuple[int, int]:
        """Count the centres that the client learns, and how often their buckets are divided."""
        if self.request.algorithm == "brute":
            return 1, 0
        segments = math.ceil(self.n / self.sizes(row_bytes).segment)
        most = int(np.clip(_SAMPLE_BYTES // (_SAMPLE_PER_CENTRE * row_bytes), *_MOST_CENTRES))
        return (segments, 0) if segments <= most else (most, levels_for(-(-segments // most)))

    def piece_bytes(self, row_bytes: int) -> int:
        """Let the pieces of huge data grow, or their receipts and relays would."""
        wanted = min(self.n * row_bytes // _MOST_PIECES, self.budget.task // 20)
        return max(self.budget.tile, wanted)

    def sample_sizes(self) -> tuple[int, int]:
        """Count the rows from which routes are learnt, and those on which recall is measured."""
        request, width = self.request, self.matrix.n_features
        usual = request.metric.row_bytes(width, min(width, USUAL_ENTRIES))
        row_bytes = max(self.expected_row_bytes, usual)
        recall = recall_sample_size(request.k, request.target_recall, row_bytes, self.budget)
        wanted = _SAMPLE_PER_CENTRE * self.n // self.sizes(row_bytes).segment
        guide = max(_LEAST_SAMPLE, min(wanted, _SAMPLE_PER_CENTRE * self.routes(row_bytes)[0]))
        return min(self.n, guide) * (request.algorithm != "brute"), min(self.n, recall)

    def draw_samples(self) -> tuple[Array, Array]:
        (guide, recall), seed = self.sample_sizes(), self.request.seed
        recall_ids = sample_indices(self.n, recall, [seed, 1])
        return sample_indices(self.n, guide, [seed, 0]) if guide else recall_ids, recall_ids

    @property
    def _basis_bytes(self) -> int:
        sketched = self.request.metric.sparse and self.request.algorithm != "brute"
        return sketched * basis_bytes(self.matrix.n_features)

    def scratch(self, row_bytes: int) -> int:
        """Give the peak scratch bytes: the shuffled rows and the segments are there together."""
        links = 4 * DEGREE * (self.request.algorithm == "nndescent")
        rows = self.n * ((2 + self.routes(row_bytes)[1]) * (row_bytes + 8) + links)
        small = self.sizes(row_bytes).centre_bytes + self._basis_bytes
        return (rows + 2 * small + self.sample_sizes()[1] * (row_bytes + 16)) * self.matrix.lazy

    def _routing_counts(self, grid: Grid) -> Counts:
        """Count the pass and its shuffle, whose last reads are made by the next stage."""
        row_bytes, centres = self.expected_row_bytes, self.routes(self.expected_row_bytes)[0]
        piece_rows = max(1, self.piece_bytes(row_bytes) // row_bytes)
        share = self.n / sum(grid.heights)  # an index may be of a sample
        n_pieces = sum(math.ceil(height * share / piece_rows) for height in grid.heights)
        guides = Counts(0, n_pieces * ((centres > 1) + bool(self._basis_bytes)))
        return pass_counts(grid) + guides + shuffle_counts(n_pieces, centres, piece_rows)

    def routing_cost(self, grid: Grid, memory: int) -> Cost:
        row_bytes, n_blocks = self.expected_row_bytes, len(grid.heights)
        n_pieces = n_blocks + self.n * row_bytes // self.piece_bytes(row_bytes)
        receipts = receipt_bytes(n_pieces, self.routes(row_bytes)[0])
        as_read = self.matrix.n_features * self.matrix.dtype.itemsize * (not self.matrix.sparse)
        sketched = 8 * SKETCH_WIDTH * bool(self._basis_bytes)
        sample = sum(self.sample_sizes()) * (max(row_bytes, as_read) + sketched + 16)
        learning = _COPIES_OF_THE_SAMPLE * (sample + self._basis_bytes)
        if not is_counted(self.matrix):
            explain(
                f"Sparse chunks are planned at {USUAL_ENTRIES} values a row. The scratch space of "
                "their index is left out, and is checked after the first pass"
            )
        return Cost(
            passes=(1, 1),
            task_memory=memory,
            client_memory=learning + receipts + _TASK_BYTES * n_pieces,
            scratch=(self.scratch(row_bytes) + _HEADERS * receipts * self.matrix.lazy)
            * is_counted(self.matrix),
            remedy="reduce the features first, with PCA",
            room=2 * sample,
        ).counting(self._routing_counts(grid))

    def _segment_counts(self, n_segments: int, n_runs: int) -> Counts:
        """Count the divisions, each of which reads its buckets twice, and the segments."""
        centres, divisions = self.routes(self.expected_row_bytes)
        counts = task_counts(
            n_segments, reads=bool(self._basis_bytes), writes=self.arrays_of_a_segment
        )
        for done in range(divisions):
            buckets = centres * FAN_OUT**done
            parts = min(FAN_OUT, math.ceil(n_segments / buckets))
            counts += Counts(buckets, 2 * n_runs * parts) + shuffle_counts(n_runs, parts)
        return counts + task_counts(1, writes=_SMALL_ARRAYS)

    def segment_cost(self) -> Cost:
        row_bytes = self.expected_row_bytes
        sizes, (centres, divisions) = self.sizes(row_bytes), self.routes(row_bytes)
        n_segments, listing = math.ceil(self.n / sizes.segment), 4 * sizes.centre_bytes
        runs = math.ceil(self.n / sizes.largest_segment) + centres
        receipts = divisions and receipt_bytes(runs, min(FAN_OUT, -(-n_segments // centres)))
        held = 0 if self.matrix.lazy else self.n * (2 + divisions) * row_bytes + listing
        probing = min(2 * (sizes.centre_bytes + self._basis_bytes), MOST_PROBED_IN_CLIENT)
        return Cost(
            task_memory=max(sizes.memory, listing) + self.budget.temporaries,
            client_memory=held + probing + receipts + _TASK_BYTES * n_segments,
            scratch=_HEADERS * receipts * self.matrix.lazy,
            remedy="reduce the features first"
            + ", or open X from a store" * (not self.matrix.lazy),
        ).counting(self._segment_counts(n_segments, runs))


def index_costs(matrix: Matrix, budget: Budget, request: Request, n: int) -> list[Cost]:
    """Give the costs of an index of n of the rows, which are read from all the blocks."""
    build, grid = Build(matrix, budget, request, n), cut(matrix, budget, "rows")
    return [build.routing_cost(grid, 0), build.segment_cost()]
