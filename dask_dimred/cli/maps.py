"""The correlation or covariance maps that `--maps` puts into an output."""

from dataclasses import replace
from typing import Any

from dask_dimred.cli.job import Job
from dask_dimred.cluster.budget import current_budget
from dask_dimred.engine.compute.stages import Cost
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.fit.provenance import steps_of
from dask_dimred.errors import InputError
from dask_dimred.io.axes import COMPONENTS, Maps
from dask_dimred.io.score_maps import scores_and_maps
from dask_dimred.methods import method_of
from dask_dimred.planning.costs import RunPlan
from dask_dimred.planning.forecast import stage_cost
from dask_dimred.planning.results import foreseen


def _kind(job: Job) -> str | None:
    return None if job.output.maps == COMPONENTS else job.output.maps


def maps_asked(job: Job, model: Any, *, predicts: bool) -> dict[str, str]:
    """Refuse maps that have no place. Give what the digest of the run gains by them."""
    if (kind := _kind(job)) is None:
        return {}
    reduces = method_of(steps_of(model)[-1]).gives == "components" and not predicts
    if not reduces or job.output.in_place or str(job.output.store).endswith(".parquet"):
        raise InputError(
            f"{job.spelled('output.maps')} are stored beside the scores of a reducer, in a Zarr "
            "OUTPUT of their own. Leave them out, or write to one."
        )
    return {"maps": kind}


def with_maps(job: Job, model: Any, X: Any, Z: Any) -> tuple[Any, Maps | None]:
    """Give the scores of the rows X, and the maps that were asked for, if any."""
    return scores_and_maps(model, X, Z, kind) if (kind := _kind(job)) else (Z, None)


def planned_with_maps(job: Job, plan: RunPlan, rows: Matrix) -> RunPlan:
    if (kind := _kind(job)) is None:
        return plan
    stage, read = foreseen(f"{kind}-maps", Cost((0, 1))), int(rows.data.nbytes)
    own = stage_cost(stage, "", read, rows, current_budget(lazy=True))
    own = replace(own, worker_memory=max(each.worker_memory for each in plan.stages))
    return replace(plan, stages=(*plan.stages, own))
