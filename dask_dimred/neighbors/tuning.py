"""Finding the least search that reaches the target recall, and linking the rows if that pays."""

import bisect
import logging
import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from dask.utils import format_time

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.stages import check_client_memory
from dask_dimred.engine.fit.checkpoints import checkpointed
from dask_dimred.errors import warn
from dask_dimred.neighbors.build_costs import Request
from dask_dimred.neighbors.choice import exact_seconds, walk_seconds
from dask_dimred.neighbors.index import Criterion, Index, SearchParameters
from dask_dimred.neighbors.linking import (
    LESS_MEMORY,
    MOST_ROUNDS,
    MOST_START_LEAVES,
    SHORT_SPARE,
    SHORT_STEPS,
    START_RECALL,
    encoded,
    graph_memory,
    graph_scratch,
    relinked,
    start,
)
from dask_dimred.neighbors.recall import RecallSample, Truth
from dask_dimred.neighbors.search import Search
from dask_dimred.neighbors.walking import STEPS_FROM_LINKS, Walk
from dask_dimred.storage.scratch import check_space

logger = logging.getLogger(__name__)

# Exact search is a fallback up to this many core-seconds for all training rows.
_AFFORDABLE_SECONDS = 3600
_MOST_PROBES = {"partition": 256, "nndescent": 64, "graph": 2048}
_LEAST_SPARE_PLACES = 32
# With fewer true neighbours than this, a sample says too little to lower the probes.
_TELLING_PAIRS = 500
# Short walks improve a graph at the least cost, as long as they leave at most this share of misses.
_WORTHWHILE = 1 / 2


@dataclass(frozen=True)
class Tuned:
    index: Index
    parameters: SearchParameters


def _exact_seconds(index: Index) -> float:
    return exact_seconds(index.n_rows, index.n_rows, index.metric, index.width, index.entries)


def exact_is_affordable(index: Index, n_queries: int) -> bool:
    return _exact_seconds(index) * n_queries / index.n_rows <= _AFFORDABLE_SECONDS


def most_probes(search: Search) -> int:
    index, algorithm = search.index, replace(search, probes=1).algorithm
    if algorithm != "partition":
        return min(index.n_rows if index.graph else index.n_leaves, _MOST_PROBES[algorithm])
    # Probing a third of the leaves takes about as long as exact search.
    affordable = exact_is_affordable(index, index.n_rows)
    return min(index.n_leaves // 3, index.n_leaves if affordable else _MOST_PROBES[algorithm])


def _fewest_leaves(truth: Truth, least: int, most: int, target: float) -> int | None:
    """Find the fewest probes that can reach a recall. Doubling keeps the tries cheap."""

    def suffice(probes: int) -> bool:
        return truth.foreseen(probes).reach(target)

    low = high = least
    while not suffice(high):
        if high >= most:
            return None
        low, high = high + 1, min(2 * high, most)
    return low + bisect.bisect_left(range(low, high), True, key=suffice)


def _raised(truth: Truth, search: Search, most: int) -> SearchParameters:
    """Try a search with more and more probes.

    The misses are taken to fall in proportion to them, and then by the power that was last seen.
    """
    target, power, before = search.index.target_recall, 1.0, None
    while not (found := truth.measured(search)).reach(target) and search.probes < most:
        missed = 1 - found.recall + found.standard_error
        if before:
            seen = math.log(before[1] / missed) / math.log(search.probes / before[0])
            power = np.clip(seen, 0.4, 1)
        factor, before = (missed / (1 - target)) ** (1 / power), (search.probes, missed)
        probes = math.ceil(search.probes * np.clip(factor, 1.15, 4))
        search = replace(search, probes=min(most, probes))
    return found


def _least_search(truth: Truth, search: Search, least: int) -> SearchParameters | None:
    """Give the least search that reaches the target, or else the best that was tried."""
    most, graph = max(least, most_probes(search)), search.index.graph
    if not (graph and search.criterion.radius is None):
        probes = _fewest_leaves(truth, least, most, search.index.target_recall)
        return _raised(truth, replace(search, probes=probes), most) if probes else None
    walk = replace(search, probes=max(least, _LEAST_SPARE_PLACES), as_new=True)
    found = _raised(truth, walk, most)
    if not truth.of_training_rows:
        return found
    own = truth.measured(replace(search, probes=found.probes))
    return min(found, own, key=lambda each: each.recall - each.standard_error)


def _settled(truth: Truth, search: Search, found: SearchParameters | None) -> SearchParameters:
    """Accept a search that reaches the target. Else search exactly, or warn if that is too slow."""
    index, criterion, target = search.index, search.criterion, search.index.target_recall
    probes, cost = found.probes if found else max(1, most_probes(search)), _exact_seconds(index)
    effort = f"{probes} of {index.n_leaves:,} k-means clusters searched"
    if replace(search, probes=probes).algorithm == "graph":
        effort = f"{probes} spare candidates on a walk along the graph"
    if found and found.reach(target):
        measured = f"{found.recall:.4f} (standard error {found.standard_error:.4f})"
        logger.info("Recall %s for %s, with %s", measured, criterion, effort)
        return found
    if cost <= _AFFORDABLE_SECONDS:
        logger.info("Searching exactly: a recall of %g is not reached with %s", target, effort)
        return SearchParameters()
    found = found or truth.measured(replace(search, probes=probes))
    warn(
        f"The recall for {criterion} is {found.recall:.3f} with {effort}, which does not assure "
        f"target_recall={target:g}: the data have little structure to use. Exact search of all "
        f"rows (algorithm='brute') would take roughly {format_time(cost)} on one core. Fewer "
        "dimensions, as from PCA, help most."
    )
    return found


def calibrate(
    index: Index,
    criterion: Criterion,
    budget: Budget,
    sample: RecallSample | None = None,
    *,
    least: int = 1,
    edges_per_row: int = 0,
) -> SearchParameters:
    """Find the fewest probes, from `least`, with which a sample reaches the target recall.

    It must hold by one standard error. The sample is the index's own unless another is given.
    """
    if index.algorithm == "brute" or index.n_rows == 1:
        return SearchParameters()
    search = Search(index, criterion, 0, budget, edges_per_row)
    truth = Truth(search, sample)
    if truth.totals.sum() < _TELLING_PAIRS:
        least = max(least, index.probes)
    return _settled(truth, search, _least_search(truth, search, least))


def _check_room_for_links(index: Index, k: int, budget: Budget) -> None:
    if index.table.lazy:
        remedy = "Choose another place with dimred.scratch, or use algorithm='partition'."
        check_space(graph_scratch(index.n_rows, index.width, k, budget), remedy)
    else:
        needed = graph_memory(index.n_rows, index.width, k, index.row_bytes)
        check_client_memory("link-rows", needed, budget, LESS_MEMORY)


def _linked(truth: Truth, *, at_any_recall: bool) -> Index | None:
    """Link the rows, round by round, until their own links hold the neighbours that are asked for.

    Give up as soon as the sample shows that they will not, unless the best that can be had will do.
    """
    search = replace(truth.search, probes=_LEAST_SPARE_PLACES)
    index, k, budget = search.index, search.criterion.k, search.budget
    _check_room_for_links(index, k, budget)
    graph = checkpointed("encode-rows", lambda: encoded(index, budget))
    leaves = _fewest_leaves(truth, 2, MOST_START_LEAVES, START_RECALL) or MOST_START_LEAVES
    walk, missed, most = start(k, leaves), math.inf, min(index.n_rows, _MOST_PROBES["graph"])
    for left in reversed(range(MOST_ROUNDS)):
        before, step = graph, partial(relinked, replace(index, graph=graph), walk, budget)
        graph = checkpointed("link-rows", step)
        if walk.steps:
            before.links.files.close()
        search = replace(search, index=replace(index, graph=graph))
        found = truth.measured(search)
        logger.info("The links hold %.4f of the neighbours", found.recall)
        if found.reach(index.target_recall) or not left or walk.spare == most:
            break
        if 1 - found.recall < _WORTHWHILE * missed and left > 2:
            walk = Walk(k, SHORT_SPARE, SHORT_STEPS)
        else:
            unfinished = replace(search, index=replace(index, graph=replace(graph, k=0)))
            tried = _raised(truth, unfinished, most)
            if not (tried.reach(index.target_recall) or at_any_recall):
                graph.close()
                return None
            walk = Walk(k, tried.probes, STEPS_FROM_LINKS)
        missed = 1 - found.recall
    return search.index


def tune(
    index: Index, criterion: Criterion, budget: Budget, request: Request, edges_per_row: int = 0
) -> Tuned:
    """Calibrate a new index, which first gets a graph if that is asked for or is the cheapest."""
    forced = request.algorithm == "graph"
    links_could_serve = criterion.k > 0 and criterion.radius is None
    if index.graph or not links_could_serve or not (forced or request.may_link):
        return Tuned(index, calibrate(index, criterion, budget, edges_per_row=edges_per_row))
    search = Search(index, criterion, 0, budget)
    truth, exact = Truth(search), _exact_seconds(index)
    probes = _fewest_leaves(truth, 1, max(1, most_probes(search)), index.target_recall)
    scanning = exact * (probes or index.n_leaves) / index.n_leaves
    if forced or walk_seconds(index.n_rows, index.width, criterion.k) < scanning:
        needed = f"{probes:,}" if probes else "too many"
        logger.info(
            "Linking the rows: a scan would need %s of %d k-means clusters",
            needed,
            index.n_leaves,
        )
        last_resort = not probes and exact > _AFFORDABLE_SECONDS
        if linked := _linked(truth, at_any_recall=last_resort):
            walk = replace(search, index=linked)
            found = _least_search(truth, walk, 1)
            assert found
            assert linked.graph
            if found.reach(index.target_recall) or last_resort:
                return Tuned(linked, _settled(truth, walk, found))
            linked.graph.close()
    found = _least_search(truth, search, probes) if probes else None
    return Tuned(index, _settled(truth, search, found))
