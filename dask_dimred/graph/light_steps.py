"""Steps that read a batch, work briefly and write, and so mostly wait if the files are remote."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.tasks import for_each
from dask_dimred.numerics.blocks import spans
from dask_dimred.storage.tables import Table

_MOST_AT_ONCE = 4


def run_light_steps(
    label: str,
    step: Callable[..., Any],
    arguments: Sequence[Sequence[Any]],
    table: Table,
    nbytes: int,
    budget: Budget,
) -> list[Any]:
    """Call `step`, which holds up to `nbytes`, with each list of arguments.

    If `table` is in a bucket, a task makes several calls at once, so that their waits overlap.
    """
    fitting = 2 * budget.temporaries // max(1, nbytes)
    size = max(1, min(_MOST_AT_ONCE, fitting)) if table.files.remote else 1
    work = [(arguments[some],) for some in spans(len(arguments), size)]
    results = for_each(label, partial(_at_once, table, step), work).run(lazy=table.lazy)
    return [result for own in results for result in own]


def _at_once(
    table: Table, step: Callable[..., Any], arguments: Sequence[Sequence[Any]]
) -> tuple[Any, ...]:
    return table.together(*(partial(step, *own) for own in arguments))
