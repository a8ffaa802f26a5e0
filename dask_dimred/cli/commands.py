"""The commands on stores. All that can be refused is refused before the cluster starts."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import dask

from dask_dimred.cli.applying import Applying
from dask_dimred.cli.cluster import ClusterOptions, connected
from dask_dimred.cli.fitting import Fitting
from dask_dimred.cli.job import Job
from dask_dimred.cli.running import Run
from dask_dimred.cli.summary import Summary
from dask_dimred.cluster.budget import assuming
from dask_dimred.cluster.workers import check_cluster
from dask_dimred.errors import InputError
from dask_dimred.io.patterns import expand_patterns


def _with_matches(job: Job) -> Job:
    """Expand the patterns once, so that no part of a run sees a store that arrives later."""
    stores = expand_patterns(job.input.stores, job.storage_options_for("input"))
    if job.output.in_place and len(stores) > 1:
        raise InputError(
            f"{job.spelled('output.in_place')} takes one store, and the pattern matches "
            f"{len(stores):,}. Name one, or give an output."
        )
    return replace(job, input=replace(job.input, stores=stores))


@contextlib.contextmanager
def _configured(job: Job) -> Iterator[ClusterOptions]:
    options = ClusterOptions.check(job)
    chosen = {
        "dimred.scratch": job.cluster.scratch,
        "dimred.scratch-options": job.storage_options_for("scratch"),
        "dimred.absent-chunks": job.input.absent_chunks,
    }
    with dask.config.set({name: value for name, value in chosen.items() if value}):
        yield options


def run(job: Job, summary: Summary) -> None:
    """Apply the job's saved model, or else fit its steps."""
    with _configured(job) as options:
        kind = Fitting if job.model is None else Applying
        Run(_with_matches(job), summary, kind).carry_out(options, connected)


def plan(job: Job, summary: Summary) -> None:
    """A local cluster is not started for this, and a scheduler is only asked for its workers."""
    with _configured(job) as options:
        work = Fitting(_with_matches(job))
        with assuming(options.budget) if options.budget else connected(options):
            check_cluster([])
            found = work.foresee()
    summary.facts["plan"] = found.to_dict()
    summary.lines.append(str(found))
