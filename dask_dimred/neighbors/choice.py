"""Choosing the back end, and the sizes of segments and leaves."""

import math
from dataclasses import dataclass

import dask.array as da
import numpy as np

from dask_dimred import settings
from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.stages import explain
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.errors import InputError
from dask_dimred.numerics.search import beams
from dask_dimred.numerics.search.metric import Metric
from dask_dimred.numerics.search.pairs import ABSOLUTE, GIVEN, PRODUCT, SQUARED
from dask_dimred.numerics.search.sketch import SKETCH_WIDTH

# scikit-learn's trees promise the exact neighbours, and exact search keeps that promise.
_TREES = ("kd_tree", "ball_tree")
ALGORITHMS = ("auto", "brute", "partition", "graph", "nndescent", *_TREES)

# Core-seconds of exact search below which building leaves, or compiling pynndescent, gains little.
_NOT_WORTH = {"partition": 2, "nndescent": 60}
# Beyond this many rows, a walk spends far longer on reading codes than on comparing them.
MOST_LINKED = 2**24
# Sparse rows are not counted before the choice is made.
USUAL_ENTRIES = 200

_LEAST_SEGMENTS = 8
_SEGMENT_ROWS = (4096, 2**17)
_LEAF_ROWS = (16, 512)
# A segment's rows are alive as pieces, joined, centred and sorted.
_COPIES_OF_A_SEGMENT = 4
_WORK_PER_ROW = {"brute": 64, "partition": 96, "graph": 96, "nndescent": 2000}


def exact_seconds(n_queries: int, n_rows: int, metric: Metric, width: int, entries: float) -> float:
    """Estimate the core-seconds of an exact search, from rates seen on a 2 GHz core.

    It is a formula and no measurement, so that the same data always lead to the same choice.
    """
    if metric.kind == GIVEN:
        nanoseconds = 10 + (8 * entries if metric.sparse else width)
    elif metric.sparse:
        nanoseconds = 4 + 3 * entries * entries / width
    else:
        nanoseconds = 0.5 + width / (10 if metric.kind == ABSOLUTE else 40)
    return n_queries * n_rows * nanoseconds / 1e9


def walk_seconds(n: int, width: int, k: int) -> float:
    """Estimate, in the same way, the core-seconds that linking n rows takes."""
    comparing = (3100 + 60 * k) * (10 + width / 25)
    # Each step of each batch reads the codes again.
    reading = 5 * n / 2**16 * width
    return n * (comparing + reading) / 1e9


def _why_no_graph(n: int, width: int, metric: Metric) -> str:
    if metric.sparse or metric.kind != SQUARED:
        return "needs dense rows, and the metric euclidean, cosine or correlation"
    if n > beams.MOST_ROWS or width > beams.MOST_FEATURES:
        return f"takes up to {beams.MOST_ROWS:,} rows of {beams.MOST_FEATURES:,} features"
    return ""


def may_link(asked: str, n: int, width: int, metric: Metric) -> bool:
    """Tell whether the leaves are to give way to a graph, if a sample shows that it pays."""
    return asked == "auto" and n <= MOST_LINKED and not _why_no_graph(n, width, metric)


def choose_algorithm(asked: str, n: int, width: int, metric: Metric, target_recall: float) -> str:
    if asked == "graph" and (why := _why_no_graph(n, width, metric)):
        raise InputError(f"algorithm='graph' {why}. Use algorithm='auto'.")
    if asked == "nndescent" and metric.kind == PRODUCT:
        raise InputError(
            "algorithm='nndescent' cannot link rows by inner_product. Use algorithm='auto'."
        )
    if target_recall == 1:
        chosen, why = "brute", "target_recall is 1"
    elif asked in _TREES:
        chosen, why = "brute", f"{asked} asks for the exact neighbours"
    elif asked != "auto":
        return asked
    else:
        chosen, why = "partition", "dense rows under this metric are compared fastest in clusters"
        if metric.kind == PRODUCT:
            why = "the largest products lie in few clusters"
        elif metric.sparse or metric.kind == GIVEN:
            subject = "the rows are sparse" if metric.sparse else f"the metric is {metric.name}"
            chosen, why = "nndescent", f"{subject}, and a graph needs the fewest comparisons"
        entries = min(width, USUAL_ENTRIES)
        if exact_seconds(n, n, metric, width, entries) <= _NOT_WORTH[chosen]:
            chosen, why = "brute", f"exact search of {n:,} rows is quick"
        elif may_link(asked, n, width, metric):
            why += (
                ". If a sample shows that they do not cluster, 'graph' takes over, and its scratch "
                "space is checked then"
            )
    explain(f"Neighbours by {chosen}: {why}")
    return chosen


def is_counted(matrix: Matrix) -> bool:
    """Tell whether the number of stored values is known, as that of sparse chunks is not."""
    return not (matrix.sparse and isinstance(matrix.data, da.Array))


def expected_row_bytes(matrix: Matrix, metric: Metric) -> int:
    """Give the mean size of a prepared row, before any has been read."""
    width = matrix.n_features
    entries = width * matrix.value_bytes / (matrix.dtype.itemsize + 4 * matrix.sparse)
    if matrix.sparse and not matrix.lazy:
        entries = matrix.data.nnz / matrix.data.shape[0]
    return metric.row_bytes(width, entries if is_counted(matrix) else min(width, USUAL_ENTRIES))


@dataclass(frozen=True)
class Sizes:
    """Rows in a usual segment, in the largest one, and in a usual leaf; and a task's peak bytes."""

    segment: int
    largest_segment: int
    leaf: int
    centre_bytes: int
    memory: int


def choose_sizes(algorithm: str, n: int, metric: Metric, row_bytes: int, budget: Budget) -> Sizes:
    """Follow the data and `dimred.block-size`. Only a tight budget changes the outcome."""
    point_bytes = 8 * SKETCH_WIDTH if metric.sparse else row_bytes
    work = (
        _COPIES_OF_A_SEGMENT * (row_bytes + metric.sparse * point_bytes) + _WORK_PER_ROW[algorithm]
    )
    fitting = max(1, (budget.task - budget.temporaries) // work)
    wanted = min(np.clip(n // _LEAST_SEGMENTS, *_SEGMENT_ROWS), settings.block_size() // row_bytes)
    segment = int(max(1, min(wanted, fitting * 2 // 3)))
    largest = min(n, fitting, 3 * segment)
    if algorithm == "brute":
        return Sizes(segment, min(segment, largest), 2 * _LEAF_ROWS[1], 0, segment * work)
    # Every searching task holds all the centres.
    leaf = max(np.clip(math.isqrt(n), *_LEAF_ROWS), math.ceil(8 * n * point_bytes / budget.task))
    leaf = int(min(leaf, segment))
    n_leaves = math.ceil(n / leaf + n / segment / 2)  # each segment rounds its own count up
    return Sizes(segment, largest, leaf, n_leaves * point_bytes, largest * work)
