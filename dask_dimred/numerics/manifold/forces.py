"""UMAP's forces, and their stochastic descent (McInnes, Healy and Melville, 2018, section 3).

Two rows at a distance d in the layout are taken to be neighbours with the probability
`q = 1 / (1 + a * d**(2 * b))`. The descent lowers the cross-entropy of the graph's weights and q.
"""

import functools
from typing import Any, NamedTuple

import numba
import numpy as np

from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.search.pairs import frozen

# An edge's weight is a byte: in how many of 256 epochs it pulls.
LEVELS = 256

# The forces are tabulated by the leading 16 bits of the squared distance, which is to within 0.4%.
# Computing the power instead would take most of the time.
_DROPPED_BITS = 16
_LONGEST_MOVE, _SOFTENING = 4.0, 1e-3
_ROWS_AT_ONCE, _LANES = 512, 16
_MOST_COMPARED, _STEPS_TO_SETTLE = 15, 10

# Of a linear congruential generator modulo 2**64, and for the phases of successive edges.
_MULTIPLIER, _INCREMENT, _PHASE = np.uint64(0xD1342543DE82EF95), np.uint64(1), 157


class Curve(NamedTuple):
    """The a and b of q, for distances in units of `spread`."""

    a: float
    b: float

    def closeness(self, squares: Array) -> Array:
        return 1 / (1 + self.a * squares**self.b)


class Neighbourhoods(NamedTuple):
    """Row i has the edges `starts[i]` to `starts[i + 1]`. A target may lie beyond those rows."""

    starts: Array
    targets: Array
    weights: Array


def fit_curve(min_dist: float) -> Curve:
    """Fit q to a closeness that is 1 up to `min_dist`, and falls off exponentially from there."""
    from scipy.optimize import least_squares  # slow to import, and no worker needs it

    d = np.linspace(0, 3, 300)[1:]
    wanted = np.exp(-(d - min_dist).clip(0))
    found = least_squares(lambda ab: Curve(*ab).closeness(d * d) - wanted, [1, 1], bounds=(0, 9))
    return Curve(*found.x.round(4).tolist())


@functools.lru_cache(4)
def _tables(curve: Curve, repulsion: float = 1.0) -> Array:
    """Give the pull and the push at each squared distance, as multiples of the displacement."""
    finite = np.arange(np.float32(np.inf).view(np.uint32) >> _DROPPED_BITS, dtype=np.uint32)
    middles = (finite << _DROPPED_BITS) + (1 << _DROPPED_BITS - 1)
    squares = middles.view(np.float32).astype(np.float64)
    q = curve.closeness(squares)
    pull, push = 2 * curve.b * (1 - q) / squares, 2 * curve.b * q / (squares + _SOFTENING)
    tables = np.zeros((2, 1 << 32 - _DROPPED_BITS), np.float32)
    tables[:, finite] = np.minimum([pull, repulsion * push], _LONGEST_MOVE / np.sqrt(squares))
    return frozen(tables)


@numba.njit(inline="always")
def _force(table: Array, A: Array, i: Any, B: Array, j: Any, width: int) -> np.float32:
    square = np.float32(0)
    for c in range(width):
        square += (A[i, c] - B[j, c]) * (A[i, c] - B[j, c])
    return table[np.float32(square).view(np.uint32) >> np.uint32(_DROPPED_BITS)]


@numba.njit(inline="always")
def _list_due(graph: Neighbourhoods, rows: range, epoch: int, due: Array) -> np.int64:
    """List the edges of some rows that pull in an epoch. Each does so at even intervals."""
    starts, targets, weights = graph
    count = np.uint64(0)
    for row in rows:
        for edge in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            due[count, 0], due[count, 1] = row, targets[edge]
            turn = (epoch * weights[edge] + np.int64(edge) * _PHASE) & (LEVELS - 1)
            count += np.uint64(turn < weights[edge])
    return np.int64(count)


# No fast mathematics: the descent is chaotic, so every processor must round alike.
@numba.njit(nogil=True, cache=True)
def _epoch(
    places: Array,
    graph: Neighbourhoods,
    pool: Array,
    tables: Array,
    epoch: int,
    step: np.float32,
    rate: int,
    state: np.uint64,
    plane: tuple[int, ...],
) -> None:
    width = len(plane) if len(plane) > 1 else places.shape[1]  # a constant, if `plane` is a pair
    n, pull, push = graph.starts.size - 1, tables[0], tables[1]
    due = np.empty((graph.targets.size + 1, 2), np.uint32)
    for first in range(0, n, _ROWS_AT_ONCE):
        count = _list_due(graph, range(first, min(n, first + _ROWS_AT_ONCE)), epoch, due)
        # Successive moves are of different rows, so that the processor can overlap them.
        for lane in range(_LANES):
            for at in range(lane, count, _LANES):
                row, other = due[np.uint64(at), 0], due[np.uint64(at), 1]
                # An edge pulls both its ends. Where the other is not this task's to move, the
                # row moves twice, and the other does the same in its own task.
                for _ in range(1 + (other >= n)):
                    force = step * _force(pull, places, row, places, other, width)
                    for c in range(width):
                        move = force * (places[other, c] - places[row, c])
                        places[row, c] += move
                        if other < n:
                            places[other, c] -= move
            for _ in range(rate):
                for at in range(lane, count, _LANES):
                    row, state = due[np.uint64(at), 0], state * _MULTIPLIER + _INCREMENT
                    other = (state >> np.uint64(32)) * np.uint64(len(pool)) >> np.uint64(32)
                    force = step * _force(push, places, row, pool, other, width)
                    for c in range(width):
                        places[row, c] += force * (places[row, c] - pool[other, c])


class Descent(NamedTuple):
    """A step that falls from `step` to 0 over `n_epochs`, with `rate` pushes for each pull.

    `repulsion` multiplies the force of a push.
    """

    curve: Curve
    n_epochs: int
    step: float
    rate: int
    repulsion: float = 1.0

    def run(
        self,
        places: Array,
        graph: Neighbourhoods,
        pool: Array,
        epochs: slice,
        rng: np.random.Generator,
    ) -> None:
        """Move the rows of `graph`, which come first in `places`. Rows of the `pool` push them."""
        tables = _tables(self.curve, self.repulsion)
        plane = (0, 0) if places.shape[1] == 2 else (0,)
        for epoch in range(epochs.start, epochs.stop):
            step = np.float32(self.step * (1 - epoch / self.n_epochs))
            state = rng.integers(2**64, dtype=np.uint64)
            _epoch(places, graph, pool, tables, epoch, step, self.rate, state, plane)


def settle(around: Array, weights: Array, curve: Curve) -> Array:
    """Place rows among their neighbours, which are fixed at `around`, of shape (n, k, width).

    Each starts at the neighbour with the least cross-entropy, and climbs to where they are densest.
    Their plain mean could lie in the void between two clusters.
    """

    def closeness(places: Array) -> Array:
        return curve.closeness(np.square(around - places[:, None]).sum(axis=2))

    tried = range(min(_MOST_COMPARED, around.shape[1]))
    fits = [(weights * np.log(closeness(around[:, at]))).sum(axis=1) for at in tried]
    places = around[np.arange(len(around)), np.argmax(fits, axis=0)]
    for _ in range(_STEPS_TO_SETTLE):
        pulls = weights * closeness(places)
        places = (pulls[..., None] * around).sum(axis=1) / pulls.sum(axis=1, keepdims=True)
    return places
