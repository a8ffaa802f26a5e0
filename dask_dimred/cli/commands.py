"""The commands on stores. All that can be refused is refused before the cluster starts."""

import contextlib
from argparse import Namespace
from collections.abc import Iterator

import dask

from dask_dimred.cli.applying import Applying
from dask_dimred.cli.cluster import ClusterOptions, connected
from dask_dimred.cli.fitting import Fitting
from dask_dimred.cli.inputs import storage_options
from dask_dimred.cli.jobs import read_job
from dask_dimred.cli.running import Run
from dask_dimred.cli.summary import Summary
from dask_dimred.cluster.budget import assuming
from dask_dimred.cluster.workers import check_cluster


@contextlib.contextmanager
def _configured(arguments: Namespace) -> Iterator[ClusterOptions]:
    options = ClusterOptions.check(arguments.scheduler, arguments.workers, arguments.memory_limit)
    chosen = {"dimred.scratch": arguments.scratch, "dimred.absent-chunks": arguments.absent_chunks}
    chosen["dimred.scratch-options"] = storage_options(arguments, "scratch")
    with dask.config.set({name: value for name, value in chosen.items() if value}):
        yield options


def reduce(summary: Summary) -> None:
    with _configured(summary.arguments) as options:
        Run(summary, Fitting).carry_out(options, connected)


neighbors = reduce


def transform(summary: Summary) -> None:
    with _configured(summary.arguments) as options:
        Run(summary, Applying).carry_out(options, connected)


def run(summary: Summary) -> None:
    summary.arguments = read_job(summary.arguments.job, summary.arguments)
    reduce(summary)


def plan(summary: Summary) -> None:
    """A local cluster is not started for this, and a scheduler is only asked for its workers."""
    if "job" in summary.arguments:
        summary.arguments = read_job(summary.arguments.job, summary.arguments)
    with _configured(summary.arguments) as options:
        work = Fitting(summary.arguments)
        with assuming(options.budget) if options.budget else connected(options):
            check_cluster([])
            found = work.foresee()
    summary.facts["plan"] = found.to_dict()
    summary.lines.append(str(found))
