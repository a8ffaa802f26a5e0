"""How well a layout shows its graph and its data, and the warnings when it does not."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.stages import Stage, task_counts
from dask_dimred.errors import warn
from dask_dimred.graph.fit import GraphFit
from dask_dimred.graph.knn import KnnGraph
from dask_dimred.graph.partitions import FuzzyGraph, Sizes
from dask_dimred.graph.search import rows_at
from dask_dimred.manifold.landmarks import Landmarks
from dask_dimred.manifold.umap.layout import Layout
from dask_dimred.neighbors.index import Index
from dask_dimred.numerics.blocks import Array, spans
from dask_dimred.numerics.manifold.arrangement import EXTENT
from dask_dimred.numerics.search import nndescent
from dask_dimred.numerics.search.pairs import for_numba
from dask_dimred.numerics.search.scan import Ranks, Scanner, nearer_half, nearest, without_own

# The rows against which ranks are estimated, beside the trial rows themselves.
REFERENCE_ROWS = 1000

_MOST_NEIGHBOURS = 30
# In radii of the layout, within which 90% of the rows lie: how far a stray is from all its
# neighbours, or from the centre.
_INNER_SHARE, _ADRIFT, _OUTSIDE = 0.9, 0.25, 6.0
# In units of the spread. A row that is nearer than this to a neighbour is not adrift.
_LEAST_GAP = 2.0
_MANY_STRAYS, _MANY_BURIED, _UNTRUSTWORTHY = 0.001, 0.01, 0.7
# A layout of some rows has collapsed if its radius is below this, in units of the spread.
_COLLAPSED, _ROWS_FOR_A_VERDICT = 0.5, 100


@dataclass(frozen=True)
class Quality:
    neighbors_kept: float
    trustworthiness: float
    n_strays: int
    n_outside: int
    n_buried: int
    radius: float


def measure(
    fit: GraphFit,
    sample: Stage[Landmarks],
    graph: Stage[KnnGraph],
    fuzzy: Stage[FuzzyGraph],
    layout: Stage[Layout],
    width: int,
) -> Stage[Quality]:
    """Declare the stage that looks for the trial rows' neighbours in the layout, and for strays."""
    sizes, k = Sizes(fit), min(fit.k, _MOST_NEIGHBOURS)
    looked_up = min(REFERENCE_ROWS * (k + 3), 4 + fit.n_rows // 200)
    counts = sizes.rounds(1) + task_counts(sizes.count - 1) + task_counts(1, reads=looked_up)
    cost = sizes.cost(counts, width, client=64 * k * min(fit.n_rows, REFERENCE_ROWS))
    return Stage("measure-layout", _measure, fit, sample, graph, fuzzy, layout, cost=cost)


def _measure(
    fit: GraphFit, sample: Landmarks, graph: KnnGraph, fuzzy: FuzzyGraph, layout: Layout
) -> Quality:
    tile, lazy = fit.budget.tile, fit.matrix.lazy
    k, trial = min(fuzzy.k, _MOST_NEIGHBOURS), graph.positions_of(sample.trial_numbers)
    centre = layout.centre
    radius = float(np.quantile(np.linalg.norm(layout.pool - centre, axis=1), _INNER_SHARE))

    survey = partial(_survey, fuzzy, layout.places.at(trial), k + 1, centre, radius, tile)
    (found,) = layout.places.for_each("measure-layout", survey).merged(_merge).run(lazy=lazy)
    (squares, nearest_rows), n_adrift, n_outside = found
    shown = without_own(squares, nearest_rows, trial)[1]
    true = graph.table.take("targets", fit.k * trial[:, None] + np.arange(k))
    kept = (shown[:, :, None] == true[:, None]).any(axis=2).mean()

    trust = np.nan if fit.request.precomputed else _trustworthiness(fit, graph, trial, shown)
    return Quality(float(kept), trust, n_adrift + n_outside, n_outside, fuzzy.n_buried, radius)


def _trustworthiness(fit: GraphFit, graph: KnnGraph, trial: Array, shown: Array) -> float:
    """It needs the rows' features, and is defined for fewer neighbours than half of the rows."""
    n, tile, lazy = fit.n_rows, fit.budget.tile, fit.matrix.lazy
    k = max(1, min(shown.shape[1], (n - 1) // 2))
    step = partial(_ranks, graph.index, trial, shown[:, :k], np.sort(graph.marked_positions), tile)
    excess = (for_each("rank-neighbours", step, [()]).run(lazy=lazy)[0] - k).clip(0).mean()
    return float(1 - 2 * excess / max(1, 2 * n - 3 * k - 1))


_Survey = tuple[tuple[Array, ...], int, int]


def _survey(
    graph: FuzzyGraph,
    queries: Array,
    k: int,
    centre: Array,
    radius: float,
    tile: int,
    number: int,
    places: Array,
) -> _Survey:
    """Give the k rows of a partition that are nearest to each query, and count its strays."""
    rows, (starts, targets, _) = graph.partitions[number], graph.read(number)
    own = places[: rows.stop - rows.start]
    near = nearest(queries, own, k, tile)
    squares = np.zeros(targets.size, np.float32)
    for column, all_rows in zip(own.T, places.T, strict=True):
        squares += np.square(np.repeat(column, np.diff(starts)) - all_rows[targets])
    adrift = np.minimum.reduceat(squares, starts[:-1]) > max(_LEAST_GAP, _ADRIFT * radius) ** 2
    # Where one cluster has most rows, the radius is its own, and the others rightly lie far off.
    outside = np.linalg.norm(own - centre, axis=1) > _OUTSIDE * max(EXTENT, radius)
    positions = np.where(np.isfinite(near.limits), near.ids.clip(max=len(own)) + rows.start, -1)
    return (near.limits, positions), int((adrift & ~outside).sum()), int(outside.sum())


def _merge(earlier: _Survey, later: _Survey) -> _Survey:
    return nearer_half(earlier[0], later[0]), earlier[1] + later[1], earlier[2] + later[2]


def _ranks(index: Index, trial: Array, shown: Array, reference: Array, tile: int) -> Array:
    """Estimate where the rows `shown` rank in the data, among all others of each trial row.

    It counts the `reference` rows that are nearer, which is exact if those are all rows.
    """
    metric, height, found = index.metric, max(1, tile // index.row_bytes), []
    for some in spans(trial.size, max(1, height // (1 + shown.shape[1]))):
        ids = np.column_stack([trial[some], shown[some]])
        rows, places = rows_at(index, ids)
        X, first = for_numba(rows), np.repeat(places[:, 0], ids.shape[1])
        marks = nndescent.measure(metric, X, first, X, places.ravel()).reshape(ids.shape)
        order = np.lexsort((ids, marks))
        marks, ids = (np.take_along_axis(each, order, axis=1) for each in (marks, ids))
        ranks = Ranks(marks, ids)
        scanner = Scanner(metric, for_numba(rows[places[:, 0]]), ranks, tile)
        for part in spans(reference.size, height):
            scanner.scan(np.arange(len(ids)), rows_at(index, reference[part])[0], reference[part])
        own = ids == trial[some, None]
        nearer = (ranks.counts - own.cumsum(axis=1))[~own]
        found.append(1 + nearer * (index.n_rows - 1) / (reference.size - 1))
    return np.concatenate(found)


def report_flaws(n: int, quality: Quality) -> None:
    """Warn of the first thing that spoils the picture, since it causes those that follow."""
    if quality.n_buried > _MANY_BURIED * n:
        warn(
            f"{quality.n_buried:,} of the {n:,} rows have only copies of themselves as neighbours, "
            "so they form islands whose places mean little. Drop repeated rows, or use a larger "
            "n_neighbors."
        )
    elif n < _ROWS_FOR_A_VERDICT:
        return
    elif quality.radius < _COLLAPSED:
        warn(
            f"The layout has collapsed: {_INNER_SHARE:.0%} of the rows lie at nearly one point. "
            "Use a larger negative_sample_rate or repulsion_strength, a smaller n_neighbors, or "
            "the default init."
        )
    elif quality.n_outside or quality.n_strays > _MANY_STRAYS * n:
        warn(
            f"{quality.n_strays:,} of the {n:,} rows are strays, which lie far from all their "
            "neighbours or far outside the picture. Use a smaller learning_rate or "
            "negative_sample_rate, or more n_epochs. A set_op_mix_ratio near 0 also leaves strays."
        )
    elif quality.trustworthiness < _UNTRUSTWORTHY:
        warn(
            f"The layout's trustworthiness is {quality.trustworthiness:.2f}, where a random one "
            "has 0.5, so rows that it shows together are often far apart in X. Use more n_epochs "
            "or n_components, or reduce the noise in X with PCA first."
        )
