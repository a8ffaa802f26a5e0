"""Compiled: the connected components of a graph, its shortest paths and their betweenness."""

from typing import NamedTuple

import numpy as np

from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.search.pairs import compiled

_UNSEEN, _SETTLED = -1, -2
_CHILDREN = 4  # of a node in the heap


class Adjacency(NamedTuple):
    """Node i has the edges `starts[i]` to `starts[i + 1]`."""

    starts: Array
    targets: Array
    lengths: Array


@compiled
def _root(parents: Array, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@compiled
def unite(parents: Array, sources: Array, targets: Array) -> None:
    """Add some edges to a forest, in which parents come earlier."""
    for edge in range(sources.size):
        a, b = _root(parents, sources[edge]), _root(parents, targets[edge])
        parents[max(a, b)] = min(a, b)


@compiled
def number_trees(parents: Array) -> int:
    """Replace each parent by the number of its tree, and count the trees."""
    count = 0
    for node in range(parents.size):
        if parents[node] == node:
            parents[node] = count
            count += 1
        else:
            parents[node] = parents[parents[node]]
    return count


@compiled
def _search(
    graph: Adjacency, source: int, closed: Array, found: Array, parents: Array, order: Array
) -> None:
    starts, targets, lengths = graph
    n, traced = found.size, parents.size > 0
    heap, places = np.empty(n, np.int32), np.full(n, _UNSEEN, np.int32)
    found[:] = np.inf
    found[source], heap[0], size, settled = 0.0, source, 1, 0
    waiting, n_waiting, n_opened = np.empty(closed.size, np.int32), 0, 0
    while size or n_opened < n_waiting:
        if size:
            node, last = heap[0], heap[size - 1]
            size, place, key = size - 1, 0, found[last]
            while _CHILDREN * place + 1 < size:
                least = _CHILDREN * place + 1
                smallest = found[heap[least]]
                for child in range(least + 1, min(least + _CHILDREN, size)):
                    value = found[heap[child]]
                    least = child if value < smallest else least
                    smallest = min(value, smallest)
                if key <= smallest:
                    break
                heap[place] = heap[least]
                places[heap[place]], place = place, least
            heap[place], places[last] = last, place
            places[node] = _SETTLED
            if traced:
                order[settled] = node
                settled += 1
            at = np.searchsorted(closed, node) if closed.size else 0
            if at < closed.size and closed[at] == node:
                waiting[n_waiting] = node
                n_waiting += 1
                continue
        else:
            node = waiting[n_opened]
            n_opened += 1
        here = found[node]
        for edge in range(starts[node], starts[node + 1]):
            target, key = np.uint32(targets[edge]), here + lengths[edge]
            if key >= found[target] or places[target] == _SETTLED:
                continue
            found[target], place = key, places[target]
            if traced:
                parents[target] = node
            if place == _UNSEEN:
                place, size = size, size + 1
            while place and found[heap[(place - 1) // _CHILDREN]] > key:
                heap[place] = heap[(place - 1) // _CHILDREN]
                places[heap[place]], place = place, (place - 1) // _CHILDREN
            heap[place], places[target] = target, place


def path_lengths(graph: Adjacency, source: int, closed: Array, found: Array) -> None:
    """Fill `found` with the lengths of the shortest paths from `source`, by Dijkstra's method.

    A path ends at a node among the ascending `closed` ones, unless there is no other way on.
    """
    none = np.empty(0, np.int32)
    _search(graph, source, closed, found, none, none)


@compiled
def _add_subtrees(parents: Array, order: Array, counts: Array) -> None:
    sizes = np.ones(parents.size, np.int32)
    for at in range(order.size - 1, 0, -1):
        node = order[at]
        sizes[parents[node]] += sizes[node]
        counts[node] += sizes[node]


def add_betweenness(
    graph: Adjacency, source: int, closed: Array, found: Array, counts: Array
) -> None:
    """Do as `path_lengths` in a connected graph, and add up the paths through each other node."""
    parents, order = np.empty((2, found.size), np.int32)
    _search(graph, source, closed, found, parents, order)
    _add_subtrees(parents, order, counts)


@compiled
def through_neighbours(edges: Adjacency, known: Array) -> Array:
    """Give each node's shortest way over one edge, to the columns of distances that are `known`."""
    starts, targets, lengths = edges
    found = np.full((starts.size - 1, known.shape[1]), np.inf)
    for node in range(starts.size - 1):
        best = found[node]
        for edge in range(starts[node], starts[node + 1]):
            onward, length = known[targets[edge]], lengths[edge]
            for column in range(best.size):
                best[column] = min(best[column], length + onward[column])
    return found


@compiled
def flood(starts: Array, targets: Array, weights: Array, reached: Array) -> None:
    """Give nodes the source that is nearest along edges, whose lengths are their inverse weights.

    A row of `reached` is a node's source, and its distance from that. Nodes beyond `starts` stay.
    """
    n, changed, backwards = starts.size - 1, True, False
    while changed:
        changed, backwards = False, not backwards
        for at in range(n):
            node = n - 1 - at if backwards else at
            for edge in range(starts[node], starts[node + 1]):
                # Whole numbers, so that no sum depends on how it is rounded.
                through = reached[targets[edge], 1] + 1024 // weights[edge]
                if through < reached[node, 1]:
                    reached[node, 0], reached[node, 1] = reached[targets[edge], 0], through
                    changed = True


@compiled
def decay_to_sum(lengths: Array, total: float, fastest: float) -> Array:
    """Give `exp(-rate * lengths)`, at the rate up to `fastest` for which each row sums to `total`.

    The logarithm of the sum is convex in the rate, so Newton's method rises from 0 to the root.
    """
    weights = np.empty(lengths.shape, np.float32)
    for row in range(len(lengths)):
        rate = 0.0
        while True:
            found, slope = 0.0, 0.0
            for at, length in enumerate(lengths[row]):
                weights[row, at] = weight = np.exp(-rate * length)
                found, slope = found + weight, slope + weight * length
            if not (found > total * (1 + 1e-9) and slope > 0 and rate < fastest):
                break
            rate = min(fastest, rate + np.log(found / total) * found / slope)
    return weights
