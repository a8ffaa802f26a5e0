"""Simulated speed-ups: the tasks of a real run, scheduled again on more workers than are at hand.

Each task keeps its measured time and its dependencies, and takes 1 ms of the one scheduler. All
time in which no task ran stays serial. Storage and the network are taken to keep up. What a
worker loads once, such as Isomap's graph, is paid for only as often as in the recording.

    python -m benchmarks.replay 100 --work isomap --stages

Another suite calls `replay` with a `Trial` of its own.
"""

import argparse
import contextlib
import heapq
import itertools
import json
import os
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import dask
from dask.utils import key_split
from distributed import SchedulerPlugin
from sklearn.base import clone

import dask_dimred as ddr
from benchmarks.data import N_COMPONENTS, Dataset
from benchmarks.measure import isolated, local_client, peak_memory, print_header, print_row, warm
from benchmarks.rolls import Roll

_SCHEDULER_SECONDS = 0.001
_WORKER_MEMORY = "4GB"
# Enough for a first fit to take the paths of a large one, and so to load their compiled kernels.
_WARMING_ROWS = 60_000


class Task(NamedTuple):
    """`needs` are the numbers of earlier tasks in the same computation."""

    name: str
    start: float
    stop: float
    needs: Sequence[int]


@dataclass(frozen=True)
class Computation:
    """One graph, with the seconds since the one before in which no task ran."""

    tasks: list[Task]
    serial: float

    @property
    def durations(self) -> list[float]:
        return [task.stop - task.start for task in self.tasks]

    @property
    def name(self) -> str:
        totals: Counter[str] = Counter()
        for task in self.tasks:
            totals[task.name.removeprefix("function-")] += task.stop - task.start
        return max(totals, key=totals.__getitem__, default="the end")

    def seconds_on(self, workers: int) -> float:
        """Hand each task, once it is ready, to the worker that is free first."""
        waiting, dependents = [len(task.needs) for task in self.tasks], defaultdict(list)
        for number, task in enumerate(self.tasks):
            for need in task.needs:
                dependents[need].append(number)
        ready = [(0.0, number) for number, count in enumerate(waiting) if not count]
        free, scheduler, durations = [0.0] * workers, 0.0, self.durations
        ends: dict[int, float] = {}
        while ready:
            since, number = heapq.heappop(ready)
            scheduler = max(scheduler, since) + _SCHEDULER_SECONDS
            ends[number] = max(scheduler, free[0]) + durations[number]
            heapq.heapreplace(free, ends[number])
            for later in dependents[number]:
                waiting[later] -= 1
                if not waiting[later]:
                    heapq.heappush(ready, (max(ends[at] for at in self.tasks[later].needs), later))
        return self.serial + max(free)


@dataclass(frozen=True)
class Recording:
    """A real run, which took so many `seconds`."""

    seconds: float
    computations: list[Computation]

    @classmethod
    def of(cls, graphs: Sequence[list[Task]], start: float, stop: float) -> "Recording":
        computations, busy_until = [], start
        for tasks in graphs:
            idle = 0.0
            for task in sorted(tasks, key=lambda task: task.start):
                idle += max(0.0, task.start - busy_until)
                busy_until = max(busy_until, task.stop)
            computations.append(Computation(tasks, idle))
        return cls(stop - start, [*computations, Computation([], max(0.0, stop - busy_until))])

    @classmethod
    def load(cls, path: Path) -> "Recording":
        kept = json.loads(path.read_text())
        computations = [
            Computation(list(itertools.starmap(Task, each["tasks"])), each["serial"])
            for each in kept["computations"]
        ]
        return cls(kept["seconds"], computations)

    def seconds_on(self, workers: int) -> float:
        return sum(each.seconds_on(workers) for each in self.computations)


class _Recorder(SchedulerPlugin):
    """Lists the finished tasks of each graph. A fit submits one graph at a time."""

    def __init__(self) -> None:
        self.graphs: list[list[Task]] = []
        self._numbers: dict[Any, int] = {}
        self._needs: dict[Any, list[Any]] = {}

    def update_graph(self, scheduler: Any, *, tasks: Sequence[Any], **_: Any) -> None:
        self.graphs.append([])
        self._numbers = {}
        states = (scheduler.tasks[key] for key in tasks if key in scheduler.tasks)
        self._needs = {state.key: [need.key for need in state.dependencies] for state in states}

    def transition(self, key: Any, start: str, finish: str, *_: Any, **details: Any) -> None:
        spans = [each for each in details.get("startstops", ()) if each["action"] == "compute"]
        if (start, finish) == ("processing", "memory") and spans:
            needs = [self._numbers[at] for at in self._needs.get(key, ()) if at in self._numbers]
            self._numbers[key] = len(self.graphs[-1])
            self.graphs[-1].append(
                Task(key_split(key), spans[-1]["start"], spans[-1]["stop"], needs)
            )


def _keep_own_clock(dask_worker: Any) -> None:
    """All share one clock here. Dask's estimate of their offset swings while the client is busy."""
    type(dask_worker).scheduler_delay = property(lambda _: 0.0, lambda *_: None)


class Work(NamedTuple):
    """A `fit` to record, on the `data(rows, n_features)`. Both must be importable."""

    title: str
    fit: Callable[[Any], Any]
    data: Callable[[int, int], Any] = Roll
    n_features: int = 32


class Trial(NamedTuple):
    """Some named `works` on so many `rows`, recorded on a few workers and replayed on `many`."""

    works: Mapping[str, Work]
    rows: int
    recorded_on: int
    many: int


@contextlib.contextmanager
def recorded(
    work: Work, rows: int, workers: int, memory: str, folder: Path
) -> Iterator[tuple[Recording, Any, dict[str, int]]]:
    """Run some work on warm workers. Give its recording, its result, and the memory it took."""
    warnings.simplefilter("ignore", ddr.QualityWarning)
    sizes = min(rows, _WARMING_ROWS), rows
    small, store = (work.data(size, work.n_features).store(folder) for size in sizes)
    warm(store)
    with local_client(workers, memory) as client:
        client.run(_keep_own_clock)
        first = {nanny.pid for nanny in client.cluster.workers.values()}
        for address in client.scheduler_info()["workers"]:
            with dask.annotate(workers=[address]):
                work.fit(ddr.open_matrix(small))
        client.cluster.scheduler.add_plugin(recorder := _Recorder())
        start = time.time()  # the clock of the tasks' times
        result = work.fit(ddr.open_matrix(store))  # removing a model's files is no part of its fit
        recording = Recording.of(recorder.graphs, start, time.time())
        last = {nanny.pid for nanny in client.cluster.workers.values()}
        peaks = {"client": peak_memory(os.getpid()), "worker": max(map(peak_memory, last))}
        yield recording, result, {**peaks, "restarts": len(last - first)}


def _record(work: Work, rows: int, workers: int, folder: Path, path: Path) -> dict[str, Any]:
    with recorded(work, rows, workers, _WORKER_MEMORY, folder) as (recording, _, _):
        path.write_text(json.dumps(asdict(recording)))
    return {}


def _recording(name: str, trial: Trial, workers: int, folder: Path, reuse: bool) -> Recording:
    path = folder / f"replay-{trial.many}-{name}-{trial.rows}-on-{workers}.json"
    if not (reuse and path.exists()):
        work = trial.works[name]
        isolated(_record, work=work, rows=trial.rows, workers=workers, folder=folder, path=path)
    return Recording.load(path)


def print_stages(title: str, recording: Recording, workers: int) -> None:
    columns = "Tasks", "Total", "Longest task", "Serial time", f"On {workers}, simulated"
    print_header(f"{title}: its computations, in seconds", "", *columns)
    for each in recording.computations:
        times = each.durations
        seconds = sum(times), max(times, default=0), each.serial, each.seconds_on(workers)
        print_row(each.name, f"{len(times):,}", *(f"{value:.2f}" for value in seconds))


def replay(
    trial: Trial, folder: Path, *, stages: bool = False, reuse: bool = False, check: bool = True
) -> None:
    """Print the table. If the recording is from one worker, the `check` is a second run on two."""
    print_header(
        f"{trial.rows:,} rows, recorded on {trial.recorded_on} worker(s) and replayed",
        *("", "Tasks", "Serial time", "On 2, real", "On 2, simulated", "On 1, simulated"),
        *(f"On {trial.many}, simulated", "Speed-up, simulated"),
    )
    recordings = {}
    for name in trial.works:
        found = recordings[name] = _recording(name, trial, trial.recorded_on, folder, reuse)
        real = (
            found if trial.recorded_on == 2 else check and _recording(name, trial, 2, folder, reuse)
        )
        two, one, many = map(found.seconds_on, (2, 1, trial.many))
        print_row(
            trial.works[name].title,
            f"{sum(len(each.tasks) for each in found.computations):,}",
            f"{sum(each.serial for each in found.computations):.1f} s",
            f"{real.seconds:.1f} s" if real else "",
            *(f"{seconds:.1f} s" for seconds in (two, one, many)),
            f"{one / many:.1f}",
        )
    for name in recordings if stages else ():
        print_stages(trial.works[name].title, recordings[name], trial.many)


def _neighbours(X: Any) -> Any:
    search = ddr.NearestNeighbors(n_neighbors=15, target_recall=0.95, random_state=0).fit(X)
    dask.compute((indices := search.kneighbors(return_distance=False)).max())
    return search, indices


def _fit(estimator: Any, X: Any) -> Any:
    return clone(estimator).set_params(random_state=0).fit(X)


def _graph_works(landmarks: int) -> dict[str, Work]:
    isomap = ddr.Isomap(n_neighbors=10, n_landmarks=landmarks)
    lle = ddr.LocallyLinearEmbedding(n_neighbors=12, eigen_solver="landmark")
    return {
        "neighbours": Work("15 neighbours of every row", _neighbours),
        "isomap": Work(f"Isomap, {landmarks} landmarks", partial(_fit, isomap)),
        "lle": Work("Landmark LLE", partial(_fit, lle)),
    }


_PCA = Work("PCA of 512 features", partial(_fit, ddr.PCA(N_COMPONENTS)), Dataset, 512)
_TRIALS = {
    16: Trial(_graph_works(64), 2_000_000, recorded_on=1, many=16),
    100: Trial(_graph_works(200) | {"pca": _PCA}, 10_000_000, recorded_on=2, many=100),
}
SUITES = {
    f"replay-{many}": lambda folder, _, trial=trial: replay(trial, folder)
    for many, trial in _TRIALS.items()
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replay", description=__doc__)
    parser.add_argument("workers", type=int, choices=_TRIALS, help="which of the two trials")
    parser.add_argument(
        "--work", choices=_TRIALS[100].works, action="append", help="run just these"
    )
    parser.add_argument("--data", type=Path, default=Path("benchmark-data"))
    parser.add_argument("--shrink", type=int, default=1, help="divide the row counts by this")
    parser.add_argument("--stages", action="store_true", help="also list each computation")
    parser.add_argument("--reuse", action="store_true", help="replay the recordings in --data")
    parser.add_argument("--no-check", action="store_true", help="make no second run on 2 workers")
    given = parser.parse_args()
    given.data.mkdir(parents=True, exist_ok=True)
    trial = _TRIALS[given.workers]
    known = {"pca": _PCA, **trial.works}
    works = {name: known[name] for name in given.work or trial.works}
    trial = trial._replace(works=works, rows=trial.rows // given.shrink)
    replay(trial, given.data, stages=given.stages, reuse=given.reuse, check=not given.no_check)


if __name__ == "__main__":
    main()
