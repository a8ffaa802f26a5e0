"""What the searches of an index are expected to take, before there is one.

The leaves that a row probes depend on the values. So the requests are those of usual data, and rows
with little structure make more.
"""

import math
from dataclasses import replace

from dask_dimred.engine.compute.shuffle import shuffle_counts
from dask_dimred.engine.compute.stages import Cost, Counts, task_counts
from dask_dimred.neighbors.build_costs import Build
from dask_dimred.neighbors.choice import USUAL_ENTRIES
from dask_dimred.neighbors.linking import (
    LESS_MEMORY,
    SHORT_SPARE,
    SHORT_STEPS,
    batch_rows,
    graph_memory,
    graph_scratch,
    start,
)
from dask_dimred.neighbors.queries import (
    answer_bytes,
    expected_height,
    expected_room,
    restored_height,
)
from dask_dimred.neighbors.recall import exact_tasks, measuring_tasks
from dask_dimred.neighbors.walking import FOLLOWED, STEPS_FROM_LINKS, Walk, block_bits
from dask_dimred.numerics.search.beams import code_bytes
from dask_dimred.storage.tables import READ_THROUGH

# A task first reads its queries and their numbers, the edges and kinds of leaves, and the centres.
_FIRST_READS = 5
# These follow indexes of 15,000 leaves, of Gaussian rows in 4 to 24 dimensions. A batch of m leaves
# probed 70 to 600 times the root of m others, of which about a third began a new run in their file.
_REACH_PER_FEATURE, _MOST_REACH, _APART = 2, 600, 0.3
_USUAL_PROBES = 12


def _reads_of_leaves(build: Build, wanted: float) -> float:
    """Count the requests for scattered leaves. Those that lie close share one, up to a tile."""
    row_bytes = build.expected_row_bytes
    sizes = build.sizes(row_bytes)
    n_leaves, leaf_bytes = build.n / sizes.leaf, sizes.leaf * row_bytes
    share = min(1, wanted / n_leaves)
    apart = min(_APART, (1 - share) ** (1 + READ_THROUGH // leaf_bytes))
    runs = share * n_leaves * (apart + sizes.leaf / sizes.segment)
    of_rows = math.ceil(runs + share * n_leaves * leaf_bytes / build.budget.tile)
    of_numbers = math.ceil(min(runs, build.n / sizes.segment))  # one serves a segment's runs
    return of_rows * (build.arrays_of_a_segment - 1) + of_numbers


def search_counts(build: Build, n_batches: int) -> Counts:
    """Count a search for all training rows, without the storing of its answers."""
    if build.request.algorithm == "brute":
        return task_counts(n_batches, reads=_FIRST_READS + _reads_of_leaves(build, math.inf))
    if build.request.algorithm == "graph":  # the links name the rows to measure
        return task_counts(n_batches, reads=_FIRST_READS + 1 + _reads_of_leaves(build, math.inf))
    own = build.n / n_batches / build.sizes(build.expected_row_bytes).leaf
    # The first choices of a batch are its own leaves, which lie together.
    reads = _reads_of_leaves(build, math.inf) / n_batches
    reach = min(_MOST_REACH, _REACH_PER_FEATURE * build.matrix.n_features)
    reads += _reads_of_leaves(build, own + reach * math.sqrt(own))
    return task_counts(n_batches, reads=_FIRST_READS + reads)


def _linking_counts(build: Build, n_parts: int) -> Counts:
    """Count the rounds that embeddings usually take, and the tries on the sample between them."""
    n, width, k, budget = build.n, build.matrix.n_features, build.request.k, build.budget
    room, row_bytes = budget.task - budget.temporaries, (code_bytes(width), 4 * FOLLOWED)
    of_codes, of_links = (math.ceil(n / 2 ** block_bits(each, budget.tile)) for each in row_bytes)
    counts = task_counts(of_codes, reads=_FIRST_READS, writes=1)
    for walk in (
        start(k),
        *[Walk(k, SHORT_SPARE, SHORT_STEPS)] * 2,
        Walk(k, 256, STEPS_FROM_LINKS),
    ):
        height, each = batch_rows(n, width, walk, room)
        n_batches, kept = math.ceil(n / height), n * sum(row_bytes) <= room - height * each
        reads = (of_codes + of_links + n_batches) * (1 if kept else 1 + walk.steps)
        reads = reads if walk.steps else min(height * walk.leaves, n / build.sizes(4 * width).leaf)
        counts += task_counts(n_batches, reads=_FIRST_READS + reads)
        counts += shuffle_counts(n_batches, n_batches) + task_counts(n_batches, writes=1)
        tried = _reads_of_leaves(build, math.inf) + of_codes + of_links
        counts += task_counts(2 * n_parts, reads=_FIRST_READS + tried)
    return counts


def recall_cost(build: Build, *, needs_links: bool = True) -> Cost:
    """Give the cost of an exact search for the recall sample, and of trying the probes on it.

    For the algorithm "graph" that includes linking the rows, if the search `needs_links` made.
    """
    cost, width = Cost(room=build.budget.temporaries), build.matrix.n_features
    if build.request.algorithm == "brute":
        return cost
    size, entries = build.sample_sizes()[1], min(width, USUAL_ENTRIES)
    n_tasks = exact_tasks(size, build.n, build.request.metric, width, entries)
    exact = task_counts(n_tasks, reads=_FIRST_READS + 1) + Counts(n_tasks - 1)
    scan = Counts(0, _reads_of_leaves(build, math.inf))
    n_parts = min(size, measuring_tasks(build.n))
    if build.request.algorithm == "graph" and needs_links:
        sizes = build.n, width, build.request.k
        if build.matrix.lazy:
            cost = replace(cost, scratch=graph_scratch(*sizes, build.budget))
        else:
            held = graph_memory(*sizes, build.expected_row_bytes)
            cost = replace(cost, client_memory=held, remedy=LESS_MEMORY)
        return cost.counting(exact + scan + _linking_counts(build, n_parts))
    reads = sum(_reads_of_leaves(build, size / n_parts * each) for each in (1, _USUAL_PROBES))
    return cost.counting(exact + scan + task_counts(n_parts, reads=_FIRST_READS + reads))


def training_rows_cost(build: Build) -> Cost:
    """Give the cost of `queries.for_training_rows`."""
    matrix, budget, n, k = build.matrix, build.budget, build.n, build.request.k
    exact = build.request.algorithm == "brute"
    n_batches = math.ceil(n / expected_height(matrix, k, budget, exact=exact))
    height = restored_height(n, k, 0, budget)
    n_buckets = math.ceil(n / height)
    # Each batch first asks whether it has been answered before.
    counts = search_counts(build, n_batches) + Counts(n_buckets, n_batches)
    cost = Cost(scratch=answer_bytes(n, k, height), room=expected_room(matrix, k, budget))
    return cost.counting(counts + shuffle_counts(n_batches, n_buckets))
