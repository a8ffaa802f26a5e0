"""The commands on stores. All that can be refused is refused before the cluster starts."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import dask

from dask_dimred.cli.applying import Applying
from dask_dimred.cli.arrivals import with_matches
from dask_dimred.cli.cluster import ClusterOptions, connected
from dask_dimred.cli.fitting import Fitting
from dask_dimred.cli.job import SEARCH, Job
from dask_dimred.cli.outputs import SameStore
from dask_dimred.cli.running import Run, Work
from dask_dimred.cli.saved_index import Growing, Searching
from dask_dimred.cli.summary import Summary
from dask_dimred.cluster.budget import assuming
from dask_dimred.cluster.workers import check_cluster
from dask_dimred.errors import InputError
from dask_dimred.storage.scratch import assuming_space, check_space

_ELSEWHERE = (
    "The rest of the plan holds on any disk with that much room. Choose one with the setting "
    "dimred.scratch."
)


@contextlib.contextmanager
def _configured(job: Job) -> Iterator[ClusterOptions]:
    options = ClusterOptions.check(job)
    if job.output.key_added is not None and not job.output.in_place:
        raise InputError("--key-added names a result in an AnnData. Drop it, or pass --in-place.")
    chosen = {
        "dimred.scratch": job.cluster.scratch,
        "dimred.scratch-options": job.storage_options_for("scratch"),
        "dimred.absent-chunks": job.input.absent_chunks,
    }
    with dask.config.set({name: value for name, value in chosen.items() if value}):
        yield options


def _kind_of(job: Job) -> type[Work]:
    if job.model is not None:
        return Searching if job.use == SEARCH else Applying
    return Growing if job.output.append and Growing.record_for(job) is not None else Fitting


def run(job: Job, summary: Summary) -> None:
    """Apply the job's saved model, or else fit its steps."""
    with _configured(job) as options:
        Run(with_matches(job), summary, _kind_of(job)).carry_out(options, connected)


def plan(job: Job, summary: Summary) -> None:
    """A local cluster is not started for this, and a scheduler is only asked for its workers."""
    with _configured(job) as options:
        work = _kind_of(job)(job := with_matches(job))
        if job.output.in_place:  # refuses a store that the run could not write to
            SameStore(job, work.data, work.model, predicts=work.predicts)
        fits = isinstance(work, Fitting)
        with assuming(options.budget) if options.budget else connected(options):
            check_cluster([])
            with assuming_space() if fits else contextlib.nullcontext():
                found = work.foresee() if isinstance(work, Fitting) else work.plan()
        found = replace(found, reasons=tuple(map(summary.spell, found.reasons)))
        summary.facts["plan"] = found.to_dict()
        summary.lines.append(str(found))
        if fits:  # last, so that a laptop can size a cluster whose disk it lacks
            check_space(found.scratch, _ELSEWHERE)
