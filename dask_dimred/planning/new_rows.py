"""The plan of applying a fitted model, from the checks that building its lazy result makes."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import dask.array as da
from dask.optimization import cull
from dask.utils import format_bytes

from dask_dimred.cluster.budget import current_budget
from dask_dimred.engine.compute import stages
from dask_dimred.engine.compute.stages import Cost
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.fit.estimator import check_before_transform
from dask_dimred.engine.fit.new_rows import looks_for_empty_features
from dask_dimred.engine.fit.preprocessing import passes_to_prepare
from dask_dimred.errors import QualityWarning
from dask_dimred.io.axes import stored_features
from dask_dimred.io.matrix import as_dask
from dask_dimred.planning.costs import RunPlan
from dask_dimred.planning.forecast import stage_cost
from dask_dimred.planning.results import WRITE, foreseen
from dask_dimred.storage import scratch


@contextlib.contextmanager
def _collected(variable: ContextVar[Any]) -> Iterator[list[int]]:
    token = variable.set(found := [0])
    try:
        yield found
    finally:
        variable.reset(token)


def forecast_results(model: Any, apply: Callable[[da.Array], da.Array], rows: Matrix) -> RunPlan:
    """Plan the writing of `apply(rows)`, without reading them."""
    budget, outline = current_budget(lazy=True), check_before_transform(model, as_dask(rows))
    with (
        _collected(stages.task_needs) as memory,
        _collected(scratch.space_needs) as space,
        warnings.catch_warnings(action="ignore", category=QualityWarning),  # the run warns
    ):
        results = apply(as_dask(outline.with_data(outline.data, absent_features="raise")))
    tasks = len(cull(dict(results.dask), results.__dask_keys__())[0]) + results.numblocks[0]
    before = passes_to_prepare(rows, outline.source.recipe) if outline.source.recipe else []
    if looks_for_empty_features(rows, stored_features(model)):
        before.insert(0, "absent-features")
    costs = dict.fromkeys(before, Cost((1, 1)))
    costs[WRITE] = Cost((1, 1), max(memory), scratch=sum(space), tasks=tasks)
    read = int(rows.data.nbytes)
    reasons = (
        f"A task has {format_bytes(budget.task)}: {budget.origin}",
        "The plan is for all rows. It leaves out the requests, and the scratch space of the "
        "model's own tables, which is about their saved size",
    )
    found = (stage_cost(foreseen(*each), "", read, rows, budget) for each in costs.items())
    return RunPlan("", reasons, tuple(found))
