"""Rounds of metric learning. In each, several tasks step from one map, and their maps are averaged.

The number of tasks follows from the batch size alone, so any cluster gives the same result.
"""

import itertools
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from dask_dimred.cluster.tasks import for_each
from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array, even
from dask_dimred.numerics.supervised.descent import Pool, State, apply, descend, total_loss
from dask_dimred.numerics.supervised.losses import Loss
from dask_dimred.numerics.supervised.start import named_map, usual_maps, with_factor, with_length
from dask_dimred.storage.tables import Table
from dask_dimred.supervised.pools import Pools, read_pool

logger = logging.getLogger(__name__)

ANCHORS_PER_TASK = 128
STEPS_PER_ROUND = 25

_FIRST_RATE = 0.05
# A round gains if it lowers the loss by this share and this much more. Any other slows the rate.
_LEAST_SHARE, _LEAST_FALL, _SLOWDOWN, _PATIENCE = 2e-3, 3e-4, 0.5, 4


@dataclass(frozen=True)
class Settings:
    """`rank` is the number of rows of the map, or None for a weight for each feature.

    `tolerance` is the least fall of the loss by which a round gains, in place of the usual rule.
    """

    loss: Loss
    rank: int | None
    batch_size: int
    max_iter: int
    seed: int
    tolerance: float | None = None

    def gains(self, loss: float, least: float) -> bool:
        if self.tolerance is None:
            return loss < (1 - _LEAST_SHARE) * least - _LEAST_FALL
        return loss < least - self.tolerance


# The name of a first map, or one for the rows in their own units. None stands for the usual one.
Start = str | Array | None
# Is told the steps so far, the judged loss and the map of standardised rows, before each round.
Watcher = Callable[[Pools, int, float, Array], None]


@dataclass(frozen=True)
class Trained:
    """The best map of standardised rows. Judged losses start with that of the first map."""

    weights: Array
    losses: Array
    judged: Array
    steps: int
    converged: bool


@dataclass(frozen=True)
class _Lanes:
    table: Table
    settings: Settings
    anchors: tuple[int, ...]
    n_pools: int
    judged_segment: int

    def start(self, name: str | None, scale: Array) -> tuple[Array, float]:
        pool, loss, rank = read_pool(self.table, 1), self.settings.loss, self.settings.rank
        if name is None:
            maps = [with_factor(own, pool, loss) for own in usual_maps(pool, loss, rank)]
            return min(maps, key=self._judge_alone) if maps[1:] else maps[0]
        weights = named_map(name, pool, scale, rank, [self.settings.seed, 22])
        return with_factor(with_length(weights)[0], pool, loss)

    def _judge(self, weights: Array, lane: int) -> float:
        """Give a lane's share of the summed loss: of the held-out rows, if there are any."""
        loss, pool = self.settings.loss, read_pool(self.table, self.judged_segment)
        if self.judged_segment:
            return loss(apply(weights, pool.rows), pool.codes, len(pool.rows))[0] * (lane == 0)
        own = Pool(*(each[lane :: len(self.anchors)] for each in pool))
        others = read_pool(self.table, 1)
        return total_loss(loss, weights, own, others, ANCHORS_PER_TASK) / len(pool.rows)

    def _judge_alone(self, start: tuple[Array, float]) -> float:
        """Give the whole loss of a map with its factor. The first lane has all held-out rows."""
        weights, lanes = start[0] * start[1], 1 if self.judged_segment else len(self.anchors)
        return sum(self._judge(weights, lane) for lane in range(lanes))

    def run(self, state: State, steps: range, rate: Array, lane: int) -> tuple[float, State, float]:
        """Judge the map, and step on from it. That spares a round of tasks for judging alone."""
        judged, settings = self._judge(state.weights, lane), self.settings
        if not steps:
            return judged, state, 0.0
        turn = steps.start // STEPS_PER_ROUND * len(self.anchors) + lane
        pool, seed = read_pool(self.table, 1 + turn % self.n_pools), [settings.seed, 21, turn]
        return judged, *descend(settings.loss, state, pool, self.anchors[lane], steps, rate, seed)


def _first_map(pools: Pools, lanes: _Lanes, start: Start) -> tuple[Array, float]:
    if isinstance(start, np.ndarray):
        weights, factor = with_length(start * pools.scale)
    else:
        task = for_each("first-map", lanes.start, [(start, pools.scale)])
        ((weights, factor),) = task.run(lazy=pools.table.lazy)
    if not weights.any():
        raise InputError(
            "The first map puts all rows at one point, from which nothing can be learnt. Give an "
            "`init` that uses features which vary, or leave out `init` and warm_start."
        )
    return weights, factor


def train(pools: Pools, settings: Settings, start: Start, watch: Watcher) -> Trained:
    sizes, lazy = pools.sizes, pools.table.lazy
    anchors = even(min(settings.batch_size, int(sizes[1:].sum())), ANCHORS_PER_TASK)
    lanes = _Lanes(pools.table, settings, anchors, sizes.size - 1, int(sizes[0] == 0))
    weights, factor = _first_map(pools, lanes, start)
    # An entry moves in proportion to its size, or the noise of many would swamp the map.
    least_size = factor / weights.shape[-1] ** 0.5
    state, rate = State.at(weights * factor), _FIRST_RATE
    best, stalls = state.weights, 0
    losses: list[float] = []
    judged: list[float] = []
    for done in itertools.count(0, STEPS_PER_ROUND):
        steps = range(done, min(done + STEPS_PER_ROUND, settings.max_iter))
        step = partial(lanes.run, state, steps, rate * np.abs(state.weights).clip(least_size))
        results = for_each("descend", step, list(zip(range(len(anchors))))).run(lazy=lazy)
        shares, states, means = zip(*results, strict=True)
        loss, least = sum(shares), min(judged, default=np.inf)
        judged.append(loss)
        logger.info("Loss %.4g after %d steps", loss, min(done, settings.max_iter))
        watch(pools, min(done, settings.max_iter), loss, state.weights)
        best = state.weights if loss < least else best
        if not settings.gains(loss, least):
            stalls, rate = stalls + 1, rate * _SLOWDOWN
        if stalls == _PATIENCE or not steps:
            break
        state = State.mean(states)
        losses.append(np.mean(means))
    taken = min(done, settings.max_iter)
    return Trained(best, np.array(losses), np.array(judged), taken, stalls == _PATIENCE)
