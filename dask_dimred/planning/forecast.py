"""Gathering the declared stages of one estimator, or of a chain, into a plan."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from dask.utils import format_bytes

from dask_dimred.cluster.budget import Budget, current_budget
from dask_dimred.engine.compute import stages
from dask_dimred.engine.compute.grid import Grid, cut
from dask_dimred.engine.compute.reductions import Reduction, pass_counts
from dask_dimred.engine.compute.stages import Cost, Counts, Stage
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.engine.data.stored import StoredMatrix
from dask_dimred.engine.fit.estimator import Estimator
from dask_dimred.engine.fit.provenance import steps_of
from dask_dimred.errors import InputError, QualityWarning
from dask_dimred.io.interim import KEEP_ROWS
from dask_dimred.io.matrix import as_dask
from dask_dimred.methods import method_of
from dask_dimred.planning.costs import RunPlan, StageCost
from dask_dimred.planning.results import foreseen, stand_in, width_of_results, writing_stages
from dask_dimred.storage.scratch import check_space

# What a process gains by doing any work: libraries that load on first use, compiled kernels, and
# the buffers of BLAS and of the allocator.
_CODE_BYTES = 120 * 10**6


def _bytes_of(matrix: Matrix) -> int:
    values = matrix.data if matrix.source.raw is None else matrix.source.raw
    if isinstance(values, StoredMatrix) or not matrix.sparse or matrix.lazy:
        return int(values.nbytes)
    return int(values.data.nbytes + values.indices.nbytes)


def _counts(stage: Stage[Any], matrix: Matrix, budget: Budget) -> Counts:
    """Give what a stage declares, or else count its passes."""
    cost = stage.cost
    declared = Counts(cost.tasks or 0, cost.requests)
    if cost.tasks is not None or not cost.passes[1]:
        return declared
    given: dict[type, Any] = {type(each): each for each in stage.inputs}
    grid = given.get(Grid) or cut(matrix, budget, "any")
    return declared + pass_counts(grid, given.get(Reduction)) * cost.passes[1]


def stage_cost(
    stage: Stage[Any], prefix: str, read: int, matrix: Matrix, budget: Budget
) -> StageCost:
    cost, counts = stage.cost, _counts(stage, matrix, budget)
    least, most = cost.passes
    in_task = max(cost.task_memory, min(cost.room, budget.task))
    return StageCost(
        prefix + stage.name,
        (least, most),
        (least * read, most * read),
        int(budget.together * in_task + _CODE_BYTES * bool(in_task)),
        int(cost.client_memory + _CODE_BYTES),
        int(cost.scratch),
        int(counts.tasks),
        int(counts.requests) * matrix.lazy,
    )


@contextlib.contextmanager
def _gathering_reasons() -> Iterator[list[str]]:
    reasons: list[str] = []
    token = stages.reasons.set(reasons)
    try:
        with warnings.catch_warnings(action="ignore", category=QualityWarning):  # the run warns
            yield reasons
    finally:
        stages.reasons.reset(token)


def forecast(
    steps: Sequence[Any],
    X: Any,
    y: Any,
    *,
    written: bool,
    passes_before: Sequence[str] = (),
    other_rows: Matrix | None = None,
    last_written: bool = True,
) -> RunPlan:
    """Plan the fits of a chain, after some named passes that prepare X.

    If it is `written`, so are the results of all but its scalers. The last are those of X, unless
    `other_rows` are written in its place, or it is not `last_written`.
    """
    before = [foreseen(name, Cost((1, 1))) for name in passes_before]
    with _gathering_reasons() as reasons:
        solvers, costs = _costs(steps, X, y, written, last_written, before)
    if other_rows is not None:  # they are read once, and taken through every step
        read, memory = int(other_rows.data.nbytes), max(cost.worker_memory for cost in costs)
        costs[-1] = replace(costs[-1], passes=(1, 1), bytes_read=(read, read), worker_memory=memory)
    return RunPlan(" > ".join(filter(None, solvers)), tuple(dict.fromkeys(reasons)), tuple(costs))


def forecast_addition(search: Any, X: Any, before: Sequence[StageCost]) -> RunPlan:
    """Plan the loading of a saved index, some stages that give X, and `search.partial_fit(X)`."""
    matrix = as_matrix(X)
    budget, read = current_budget(lazy=True, threaded=True), _bytes_of(matrix)
    with _gathering_reasons() as reasons:
        stages.explain(f"A task has {format_bytes(budget.task)}: {budget.origin}")
        stages.explain(f"The index has {search.n_samples_fit_:,} rows, and {len(X):,} are added")
        own = [*_unpacking(matrix), *search._plan_addition(matrix, budget).stages]
        if any(stage.name == "merge-parts" for stage in own):
            stages.explain("The memory and tasks of 'merge-parts' are sized when it starts")
    stages.check_stages(own, budget)
    copy = sum(part.lazy * part.n_rows * (part.row_bytes + 8) for part in search.index_.parts)
    loading, *costs = (
        stage_cost(stage, "", read, matrix, budget)
        for stage in [foreseen("load-index", Cost(scratch=copy)), *own]
    )
    return RunPlan("", tuple(reasons), (loading, *before, *costs))


def _targets(step: Any, y: Any) -> Any:
    method = method_of(step)
    if method.needs == "pairs" and not (isinstance(y, tuple) and len(y) == 2):
        raise InputError(f"To plan a {method.class_name}, give y=(must_link, cannot_link).")
    return None if method.needs == "rows" else y


def _unpacking(matrix: Matrix) -> list[Stage[Any]]:
    """Declare the copy that the first pass makes of Parquet's large row groups."""
    stored = matrix.source.stored
    if not (parts := stored.unpacking(slice(0, stored.shape[0])) if stored else []):
        return []
    cost = Cost((1, 1), scratch=sum(each.nbytes for each in parts), tasks=len(parts))
    return [foreseen("unpack", cost)]


def _costs(
    steps: Sequence[Any], X: Any, y: Any, written: bool, last: bool, before: Sequence[Stage[Any]]
) -> tuple[list[str], list[StageCost]]:
    solvers, costs, read = [], [], _bytes_of(as_matrix(X))
    for number, step in enumerate(steps, 1):
        matrix = step._training_data(X, _targets(step, y))
        step._check(matrix)
        budget = current_budget(lazy=matrix.lazy, threaded=step._threaded)
        stages.explain(f"A task has {format_bytes(budget.task)}: {budget.origin}")
        found, is_last = step._foresee(matrix, budget), number == len(steps)
        stored = written and (last if is_last else not method_of(step).keeps_features)
        own = [*([*_unpacking(matrix), *before] if number == 1 else ()), *found.stages]
        own += writing_stages(step, matrix, budget, found) if stored else []
        if stored and not is_last:
            kept = 8 * matrix.data.shape[0] * width_of_results(step, matrix.n_features)
            own[-1] = foreseen(KEEP_ROWS, replace(own[-1].cost, scratch=kept))
        stages.check_stages(own, budget)
        prefix = f"{type(step).__name__}/" if len(steps) > 1 else ""
        costs += [stage_cost(stage, prefix, read, matrix, budget) for stage in stages.in_order(own)]
        solvers.append(found.solver)
        if not is_last:
            results = stand_in(step, matrix, stored=stored)
            X, read = as_dask(results), _bytes_of(results) if stored else read
    check_space(sum(cost.scratch for cost in costs))
    return solvers, costs


def plan(estimator: Any, X: Any, y: Any = None) -> RunPlan:
    """Say what `estimator.fit(X, y)` will do on the active cluster, without reading X.

    Parameters
    ----------
    estimator : one of this library's, or a `Pipeline` of them
        It stays as it is.
    X, y
        As for `fit`. The rows must be counted. LDA reads a sample of y. For
        `PairwiseMetricLearner`, y is `(must_link, cannot_link)`.

    Returns
    -------
    plan
        It prints as a table, and has `to_dict()` and the attributes `solver`, `reasons`, `stages`,
        `passes` and `bytes_read` (each the least and the most), `worker_memory`, `client_memory`
        and `scratch` (peak bytes), and `tasks` and `requests` (to scratch storage; both estimates).

    Raises
    ------
    InputError
        As `fit` would, if a parameter is wrong or the work does not fit the memory or the disk.

    Examples
    --------
    >>> import dask.array as da
    >>> from dask_dimred import PCA
    >>> found = plan(PCA(10), da.ones((10**8, 200), chunks=(50_000, 200)))
    >>> found.solver, found.passes
    ('covariance_eigh', (1, 1))
    """
    steps = steps_of(estimator)
    if not steps or not all(isinstance(step, Estimator) for step in steps):
        raise InputError("plan takes an estimator of dask_dimred, or a Pipeline of only those.")
    if as_matrix(X).n_rows is None:
        raise InputError("X has an unknown number of rows. Call X.compute_chunk_sizes() first.")
    return forecast(steps, X, y, written=False)
