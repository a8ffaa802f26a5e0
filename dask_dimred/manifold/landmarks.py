"""Choosing the landmarks of any method, in one pass that also screens the rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.copying import oriented
from dask_dimred.engine.compute.passes import count_rows
from dask_dimred.engine.compute.sampling import Sample, sample_indices, take_rows
from dask_dimred.engine.compute.stages import Cost, Stage, explain
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.errors import InputError, warn
from dask_dimred.graph.fit import GraphFit
from dask_dimred.neighbors.index import Index
from dask_dimred.numerics.blocks import Array, Block, count_distinct, dense
from dask_dimred.numerics.manifold.similarity import distances
from dask_dimred.numerics.search import kmeans
from dask_dimred.numerics.search.metric import Metric
from dask_dimred.numerics.search.scan import nearest
from dask_dimred.numerics.search.sketch import learn_basis, sketch
from dask_dimred.parameters import check_choice, check_count, check_seed

STRATEGIES = ("uniform", "kmeans", "farthest")
FEWER = "use fewer landmarks (n_landmarks)"
# Up to here every row is a landmark by default, which is the exact method.
EXACT_ROWS = 2000

_TRIAL_ROWS = 1000
_POOL_PER_LANDMARK, _POOL_ROWS, _POOL_VALUES = 5, 20_000, 2**22
_LEAST_LANDMARKS = 50
_MANY_REPEATS = 0.1


class LandmarkParameters(Protocol):
    n_components: Any
    n_landmarks: int | None
    landmarks: str
    random_state: Any


@dataclass(frozen=True)
class LandmarkChoice:
    """How many landmarks to choose among `n_rows`, and how. `spare` ones may go unused."""

    strategy: str
    count: int
    n_rows: int
    seed: int
    spare: bool = False

    @property
    def attributes(self) -> dict[str, Any]:
        return {"n_landmarks_": self.count, "n_samples_fit_": self.n_rows, "seed_": self.seed}

    @property
    def all_rows(self) -> bool:
        return self.count == self.n_rows

    @property
    def drawn(self) -> bool:
        """Whether the landmarks are known without a look at the rows."""
        return self.strategy == "uniform" or self.all_rows

    def pool(self, width: int) -> Array:
        """Give the numbers of the rows among which the landmarks are chosen."""
        size = max(_POOL_PER_LANDMARK * self.count, min(_POOL_ROWS, _POOL_VALUES // width))
        return sample_indices(self.n_rows, self.count if self.drawn else size, [self.seed, 10])

    @property
    def trial(self) -> Array:
        """The numbers of the rows on which the result's quality is measured."""
        return sample_indices(self.n_rows, _TRIAL_ROWS, [self.seed, 11])


@dataclass(frozen=True)
class Landmarks:
    """The landmarks and the trial rows among `n_rows`: ascending numbers, and prepared rows."""

    metric: Metric
    numbers: Array
    rows: Block
    trial_numbers: Array
    trial: Block
    n_rows: int


def check_landmarks(model: LandmarkParameters, matrix: Matrix) -> None:
    """Refuse wrong parameters, and too few rows or landmarks for the components."""
    n, m, k = matrix.n_rows, model.n_landmarks, model.n_components or 1
    if m is not None:
        check_count("n_landmarks", m)
    check_choice("landmarks", model.landmarks, STRATEGIES)
    check_seed(model.random_state)
    if n is not None and n < max(2, k):
        raise InputError(
            f"X has {n:,} sample(s), too few for {k:,} component(s). Give more rows, or ask for "
            "fewer components."
        )
    if m is not None and m <= k and m != n:
        raise InputError(
            f"n_landmarks is {m:,}, and {k:,} component(s) need at least {k + 1:,}. Raise "
            "n_landmarks, or ask for fewer components."
        )


def plan_landmarks(
    model: LandmarkParameters, matrix: Matrix, seed: int, usual: int, fits: Callable[[int], bool]
) -> LandmarkChoice:
    """Settle on the number of landmarks. `fits` tells whether the memory holds so many."""
    n, asked = count_rows(matrix), model.n_landmarks
    check_landmarks(model, matrix)
    count = min(n, int(asked or _default_count(n, usual, model.n_components or 1, fits)))
    why = "as asked" if asked else "as many as fit" if count < min(n, usual) else "the default"
    explain(f"Landmarks: {count:,} of {n:,} rows, {why}")
    return LandmarkChoice(model.landmarks, count, n, seed)


def _default_count(n: int, usual: int, k: int, fits: Callable[[int], bool]) -> int:
    """Give every row of small data and else about the `usual` number, or as many as fit."""
    if n <= EXACT_ROWS and fits(n):
        return n
    count, least = min(n, max(usual, 4 * k)), max(_LEAST_LANDMARKS, 2 * k)
    while count > least and not fits(count):
        count = max(least, count * 4 // 5)
    return count


def farthest(size: int, count: int, distances_from: Callable[[int], Array]) -> Array:
    """Pick among `size` rows, each time that farthest from all picked so far."""
    gaps, picked = np.full(size, np.inf), [int(distances_from(0).argmax())]
    while len(picked) < count:
        gaps = np.minimum(gaps, distances_from(picked[-1]))
        gaps[picked[-1]] = -1
        picked.append(int(gaps.argmax()))
    return np.sort(picked)


def _nearest_to_centres(pool: Block, metric: Metric, choice: LandmarkChoice, tile: int) -> Array:
    rng = np.random.default_rng([choice.seed, 12])
    points = sketch(pool, learn_basis(pool, rng) if metric.sparse else None)
    centres = kmeans.train(points, choice.count, rng, tile)
    picked = np.unique(nearest(centres, points, 1, tile).ids)
    others = np.setdiff1d(np.arange(len(points)), picked)
    return np.union1d(picked, rng.choice(others, choice.count - picked.size, replace=False))


def _check_variety(rows: Block, n_rows: int) -> None:
    if (dense(rows.max(axis=0)) == dense(rows.min(axis=0))).all():
        which = "rows" if rows.shape[0] == n_rows else f"{rows.shape[0]:,} rows sampled"
        raise InputError(
            f"All {which} of X are equal, so there is nothing to embed. Check the selection that "
            "made X, and drop repeated rows."
        )


def report_repeats(rows: Block, choice: LandmarkChoice) -> None:
    if choice.all_rows:
        return
    distinct = count_distinct(rows)
    if distinct < (1 - _MANY_REPEATS) * choice.count:
        warn(
            f"Only {distinct:,} of the {choice.count:,} landmarks differ, because rows of X "
            "repeat. Drop the repeats, or use landmarks='farthest'."
        )


def choose_landmarks(
    matrix: Matrix,
    budget: Budget,
    metric: Metric,
    choice: LandmarkChoice,
    reused: Index | None = None,
) -> Stage[Landmarks]:
    """Declare the pass and the choice. The pass also shows whether X is what was `reused`."""
    pooled = choice.pool(matrix.n_features)
    wanted = np.union1d(pooled, choice.trial)
    if reused:
        wanted = np.union1d(wanted, reused.table.read("trial_ids"))
    sample = take_rows(oriented(matrix, budget, "rows"), wanted, name="sample-landmarks")
    held = 0 if matrix.sparse else 24 * wanted.size * matrix.n_features
    inputs = sample, metric, choice, pooled, reused, budget.tile
    return Stage("choose-landmarks", _choose, *inputs, cost=Cost(client_memory=held, remedy=FEWER))


def landmarks_for_graph(fit: GraphFit, choice: LandmarkChoice) -> Stage[Landmarks]:
    request = fit.request
    if not request.precomputed:
        return choose_landmarks(fit.matrix, fit.budget, request.metric, choice, request.reused)
    if not choice.drawn:
        raise InputError(
            f"landmarks is {choice.strategy!r}, which needs the features of the rows, and X holds "
            "precomputed distances. Use landmarks='uniform'."
        )
    return Stage("choose-landmarks", _without_features, request.metric, choice)


def _without_features(metric: Metric, choice: LandmarkChoice) -> Landmarks:
    numbers, trial = choice.pool(1), choice.trial
    rows, trial_rows = (np.empty((each.size, 0)) for each in (numbers, trial))
    return Landmarks(metric, numbers, rows, trial, trial_rows, choice.n_rows)


def _choose(
    sample: Sample,
    metric: Metric,
    choice: LandmarkChoice,
    pooled: Array,
    reused: Index | None,
    tile: int,
) -> Landmarks:
    _check_variety(sample.rows, choice.n_rows)
    if reused and not reused.holds(sample):
        raise InputError(
            "neighbors was fitted on other rows than those of X, or in another order. Fit it on "
            "X, or leave it out."
        )
    metric = metric.fitted(sample.rows, sample.numbers, sample.left_out)
    rows = metric.prepare(sample.rows, sample.numbers)
    pool, trial = (rows[np.searchsorted(sample.numbers, ids)] for ids in (pooled, choice.trial))
    if choice.drawn:
        picked = np.arange(choice.count)
    elif choice.strategy == "kmeans":
        picked = _nearest_to_centres(pool, metric, choice, tile)
    else:
        picked = farthest(
            pooled.size, choice.count, lambda at: distances(metric, pool[at : at + 1], pool)[0]
        )
    if not choice.spare:
        report_repeats(pool[picked], choice)
    return Landmarks(metric, pooled[picked], pool[picked], choice.trial, trial, choice.n_rows)
