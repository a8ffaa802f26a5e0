"""Counting the tasks of a real run and its requests to scratch storage, to compare with a plan."""

import contextlib
from collections import Counter
from dataclasses import dataclass, field
from unittest import mock

import dask
from dask.callbacks import Callback
from sklearn.base import clone

import dask_dimred as ddr
from dask_dimred.engine.compute.stages import Stage
from dask_dimred.storage.scratch import Scratch

OUTSIDE = "(no stage)"


@dataclass
class Counted:
    """Both are by the name of the outermost stage. `total()` gives the sum of either."""

    tasks: Counter = field(default_factory=Counter)
    requests: Counter = field(default_factory=Counter)


@contextlib.contextmanager
def counting():
    """Count what runs meanwhile, on one thread of this process."""
    found, around = Counted(), []

    def stage():
        return around[0] if around else OUTSIDE

    def call(self, real=Stage.call):
        around.append(self.name)
        try:
            return real(self)
        finally:
            around.pop()

    def request(self, real=Scratch._reaching):
        found.requests[stage()] += 1
        return real(self)

    def write(self, name, data, real=Scratch._write):
        found.requests[stage()] += 1
        return real(self, name, data)

    with (
        dask.config.set(scheduler="synchronous"),
        Callback(pretask=lambda *_: found.tasks.update([stage()])),
        mock.patch.object(Stage, "call", call),
        mock.patch.multiple(Scratch, _reaching=request, _write=write),
    ):
        yield found


def planned_and_counted(estimator, X, y=None):
    """Give the plan of a fit and the counts of that fit, each as a `Counted`."""
    planned = Counted()
    for stage in ddr.plan(estimator, X, y).stages:
        planned.tasks[stage.name] += stage.tasks
        planned.requests[stage.name] += stage.requests
    with counting() as counted:
        clone(estimator).fit(X, y)
    return planned, counted


def assert_counts_as_planned(estimator, X, y=None, factor=2):
    """Hold the totals within a factor, give or take a few. X should be stored, in many blocks."""
    planned, counted = planned_and_counted(estimator, X, y)
    for kind in ("tasks", "requests"):
        said, seen = getattr(planned, kind), getattr(counted, kind)
        stages = {name: (said[name], seen[name]) for name in said | seen}
        message = f"{kind}, as planned and as counted: {stages}"
        assert seen.total() / factor - 5 <= said.total() <= seen.total() * factor + 5, message
