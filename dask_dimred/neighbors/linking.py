"""Building the proximity graph of an index, by a neighbour descent that never holds all rows.

In a round, each row looks for its nearest: at first in the nearest leaves, and later along the
links of the round before. A shuffle then hands every pair to both of its rows, and each keeps its
nearest as links.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.pieces import Receipt
from dask_dimred.engine.compute.shuffle import Bucket, Shuffle, levels_for
from dask_dimred.engine.compute.stages import check_task_memory
from dask_dimred.neighbors.index import Index, ProximityGraph
from dask_dimred.neighbors.probing import Prober, prober_bytes
from dask_dimred.neighbors.recall import RecallSample
from dask_dimred.neighbors.walking import (
    FOLLOWED,
    Walk,
    Walker,
    block_bits,
    encode,
)
from dask_dimred.numerics.blocks import Array, even, ranges, spans
from dask_dimred.numerics.search import beams
from dask_dimred.numerics.search.pairs import frozen
from dask_dimred.storage.scratch import Files, new_files
from dask_dimred.storage.tables import Layout, Table, end_to_end, write_segment

MOST_ROUNDS = 6
LESS_MEMORY = "open X from a store, or use algorithm='partition'"
# Leaves are compared cheaply, and hold pairs to which no link would lead. So the first round takes
# as many as hold this share of the neighbours.
START_RECALL, MOST_START_LEAVES = 0.8, 12
# The walk of a round that is there to improve the graph, and not yet to reach the recall.
SHORT_SPARE, SHORT_STEPS = 32, 3
# Every walk from leaves also tries the first row of this many other leaves.
_MOST_SCOUTS = 512
# A row keeps room for this many links beyond those that it found itself.
_FROM_OTHERS = FOLLOWED // 2
# A pair is sent as a row and a key, and is alive several times while it is sorted for its file.
_PAIR_BYTES, _SENDING_BYTES = 12, 64
# Every batch reads the codes again, so they are few until the tallest is reached.
_FEWEST_BATCHES, _BATCH_ROWS = 8, (1024, 2**17)


def start(k: int, leaves: int = MOST_START_LEAVES) -> Walk:
    """Give the first round, which takes no steps. Every round sends as many pairs as it finds."""
    return Walk(k, 0, 0, leaves)


def batch_rows(n: int, width: int, walk: Walk, room: int) -> tuple[int, int]:
    """Give the rows in a batch of a round, and the bytes for each."""
    each = max(walk.query_bytes(width), 2 * start(walk.k).width * _SENDING_BYTES)
    wanted = np.clip(math.ceil(n / _FEWEST_BATCHES), *_BATCH_ROWS)
    return int(max(1, min(wanted, room // each))), each


def _round_bytes(k: int) -> tuple[int, int]:
    """Give what a round stores for each row: its pairs, and its links."""
    sent = start(k).width
    return 2 * sent * _PAIR_BYTES, 4 * (sent + _FROM_OTHERS)


def graph_scratch(n: int, width: int, k: int, budget: Budget) -> int:
    """Give the most scratch bytes. A run that can resume keeps every round until the last."""
    height = batch_rows(n, width, start(k), budget.task - budget.temporaries)[0]
    (pairs, links), levels = _round_bytes(k), levels_for(math.ceil(n / height))
    return n * (beams.code_bytes(width) + MOST_ROUNDS * (levels * pairs + links))


def graph_memory(n: int, width: int, k: int, row_bytes: int) -> int:
    """Give the most bytes of an index in memory, which holds a round and the links before it."""
    pairs, links = _round_bytes(k)
    return n * (row_bytes + 8 + beams.code_bytes(width) + pairs + 2 * links)


def encoded(index: Index, budget: Budget) -> ProximityGraph:
    """Store the codes of all rows, as a graph that has no links yet."""
    sample, own = RecallSample(index.table, index.width).load()
    assert own is not None
    # Medians, as a few far rows must not take the digits of the others.
    origin = np.median(sample, axis=0).astype(np.float64)
    spread = float(np.median(np.abs(sample - origin).max(axis=1))) or 1.0
    lazy, height = index.table.lazy, 1 << block_bits(beams.code_bytes(index.width), budget.tile)
    files = new_files(lazy=lazy)
    step = partial(_encode, index, files, origin, spread, own, budget.tile)
    tasks = for_each("encode-rows", step, list(enumerate(spans(index.n_rows, height))))
    layouts, ids, positions = zip(*tasks.run(lazy=lazy), strict=True)
    located = np.concatenate(positions)[np.argsort(np.concatenate(ids))]
    codes = Table(files, end_to_end(layouts))
    scouts = index.leaf_ranges(None)[0][:: math.ceil(index.n_leaves / _MOST_SCOUTS)]
    small = {"scouts": codes.take("codes", scouts), "scout_positions": scouts}
    small |= {"origin": origin, "trial_positions": located}
    return ProximityGraph(codes.extended(small), Table(files, {}), spread)


def _encode(
    index: Index,
    files: Files,
    origin: Array,
    spread: float,
    sought: Array,
    tile_bytes: int,
    segment: int,
    block: slice,
) -> tuple[dict[str, Layout], Array, Array]:
    """Store a block's codes, and locate those of some row numbers that are in it."""
    parts = index.read_leaves([(0, block.start, block.stop)], tile_bytes)
    codes, ids = zip(*((encode(rows, origin, spread), own) for _, rows, own in parts), strict=True)
    numbers = np.concatenate(ids)
    found = np.flatnonzero(np.isin(numbers, sought))
    layouts = write_segment(files, segment, {"codes": np.concatenate(codes)})
    return layouts, numbers[found], found + block.start


def relinked(index: Index, walk: Walk, budget: Budget) -> ProximityGraph:
    """Let every row walk the index's graph, and give the graph of the pairs that they find."""
    assert index.graph
    lazy = index.table.lazy
    fixed = budget.temporaries + 32 * index.n_leaves + prober_bytes(index.table)
    height, each = batch_rows(index.n_rows, index.width, walk, budget.task - fixed)
    check_task_memory("link-rows", fixed + each, budget, "ask for fewer neighbours")
    heights, count = even(index.n_rows, height), start(walk.k).width
    edges, spare = np.cumsum([0, *heights]), budget.task - fixed - max(heights) * each

    shuffle, files = Shuffle(new_files(lazy=lazy), "pairs", len(heights)), new_files(lazy=lazy)
    send = partial(_send, partial(_walk, index, walk, budget.tile, spare), count, shuffle, edges)
    sent = for_each("link-rows", send, list(zip(ranges(heights))))
    keep = partial(_keep, count + _FROM_OTHERS, shuffle, edges, files)
    layouts = shuffle.for_each_bucket("keep-links", keep, sent).run(lazy=lazy)
    shuffle.files.close()
    return replace(index.graph, links=Table(files, end_to_end(layouts)), k=walk.k)


def _walk(index: Index, walk: Walk, tile_bytes: int, room: int, batch: slice) -> Array:
    walker = Walker(index, tile_bytes, room)
    codes, own = walker.read_codes(batch.start, batch.stop)
    if not walk.leaves:
        return walker.from_links(codes, own, walk)
    prober = Prober(index.table, tile_bytes)
    parts = index.read_leaves([(0, batch.start, batch.stop)], tile_bytes)
    leaves = np.concatenate([prober.choose(rows, walk.leaves) for _, rows, _ in parts])
    return walker.from_leaves(codes, own, walk, leaves)


def _send(
    walk: Callable[[slice], Array], count: int, shuffle: Shuffle, edges: Array, batch: slice
) -> Receipt:
    """Send the nearest pairs that a batch finds, each to both of its rows."""
    found = walk(batch)[:, :count]
    own, place = np.nonzero(found != beams.EMPTY)
    keys, own = found[own, place], (own + batch.start).astype(np.int32)
    others = beams.positions_in(keys)
    rows = np.concatenate([own, others])
    keys = np.concatenate([beams.with_positions(keys, each) for each in (others, own)])
    return shuffle.send(batch.start, edges.searchsorted(rows, "right") - 1, [rows, keys])


def _keep(
    degree: int, shuffle: Shuffle, edges: Array, files: Files, bucket: Bucket
) -> dict[str, Layout]:
    """Store each row's nearest partners. They come in parts, as one row may be sent very many."""
    first, last = edges[bucket.number : bucket.number + 2]
    nearest = np.full((last - first, degree), beams.EMPTY)
    for rows, keys in shuffle.parts(bucket):
        beams.offer_keys(nearest, rows - first, frozen(keys))
    return write_segment(files, bucket.number, {"links": beams.positions_in(nearest)})
