"""Killing a worker, or the command itself, at random moments. Nothing here is timed."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import zarr

from benchmarks.command import WORKERS, workers_of
from benchmarks.measure import print_header, print_row
from benchmarks.rolls import Roll

TRIALS = 20
_HAD_STAGES = "Had finished stages"
CHAINS = {
    "PCA": ['method = "pca"\nn_components = 20\nsvd_solver = "randomized"'],
    "neighbours": ['method = "neighbors"\nn_neighbors = 10'],
    "PCA and Isomap": [
        'method = "pca"\nn_components = 3',
        'method = "isomap"\nn_components = 2\nn_neighbors = 10\nn_landmarks = 50',
    ],
}


@dataclass(frozen=True)
class Job:
    folder: Path

    @classmethod
    @contextlib.contextmanager
    def of(cls, store: Path, steps: Sequence[str]) -> Iterator["Job"]:
        lines = ["[input]", f"store = '{store.resolve()}'", "[output]", "store = 'out'"]
        lines += [
            "[cluster]",
            f"workers = {WORKERS}",
            "memory_limit = '1GB'",
            "scratch = 'scratch'",
        ]
        with tempfile.TemporaryDirectory(dir=store.parent) as folder:
            text = "\n".join([*lines, *(f"[[step]]\n{step}" for step in steps)])
            Path(folder, "job.toml").write_text(text)
            yield cls(Path(folder))

    def start(self) -> psutil.Popen:
        command = [sys.executable, "-m", "dask_dimred", "run", self.folder / "job.toml", "--json"]
        return psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def wait(self, process: psutil.Popen, share: float | None, seconds: float) -> None:
        """Wait for a share of some seconds or, without one, for the first kept stage."""
        time.sleep((share or 0) * seconds)
        while share is None and process.poll() is None and not self.finished_stages():
            time.sleep(0.02)

    def result(self) -> dict[str, Any] | None:
        """Give the arrays of the output, if that opens."""
        try:
            group = zarr.open_group(self.folder / "out", mode="r")
        except (FileNotFoundError, ValueError, TypeError):
            return None
        return {name: group[name][:] for name in group.attrs["dimred_arrays"]}

    def finished_stages(self) -> set[str]:
        """Name the stages that have a record, without those inside another that has."""
        keys = [path.stem for path in self.folder.glob("scratch/*-stages-*/*.npz")]
        outer = [key for key in keys if not any(key.startswith(f"{other}_") for other in keys)]
        names = {"/".join(part.partition(".")[0] for part in key.split("_")) for key in outer}
        return {name for name in names if not name.endswith(("/memory", "/plan"))}


def _summary(process: psutil.Popen) -> dict[str, Any]:
    printed, log = process.communicate(timeout=900)
    if process.returncode:
        raise SystemExit(f"The command failed with status {process.returncode}:\n{log}")
    return json.loads(printed)


def _await_cluster(process: psutil.Popen) -> None:
    next(line for line in process.stderr if line.startswith("Dashboard"))


def _is_equal(found: dict[str, Any] | None, expected: dict[str, Any]) -> bool:
    """Compare bit for bit."""
    same_names = found is not None and found.keys() == expected.keys()
    return same_names and all(np.array_equal(found[name], expected[name]) for name in expected)


@dataclass(frozen=True)
class Undisturbed:
    """A chain's result, and its seconds: in all, and on the cluster."""

    store: Path
    steps: Sequence[str]
    result: dict[str, Any]
    seconds: float
    working: float

    @classmethod
    def of(cls, store: Path, steps: Sequence[str]) -> "Undisturbed":
        with Job.of(store, steps) as job:
            started, stages = time.perf_counter(), _summary(job.start())["stages"]
            working = sum(stage["seconds"] for stage in stages if "/" not in stage["stage"])
            return cls(store, steps, job.result() or {}, time.perf_counter() - started, working)

    def lose_a_worker(self, share: float | None) -> dict[str, bool]:
        """Kill a worker after that share of the work."""
        with Job.of(self.store, self.steps) as job:
            _await_cluster(process := job.start())
            job.wait(process, share, self.working)
            alive = workers_of(process)
            with contextlib.suppress(psutil.NoSuchProcess):
                psutil.Process(
                    alive[int(1000 * (share or 0)) % len(alive)]
                ).kill() if alive else None
            _summary(process)
            return {"Killed in time": bool(alive), "Equal": _is_equal(job.result(), self.result)}

    def kill_the_command(self, share: float | None) -> dict[str, bool]:
        """Kill it after that share of its time, and run it again."""
        with Job.of(self.store, self.steps) as job:
            process = job.start()
            job.wait(process, share, self.seconds)
            family, in_time = process.children(recursive=True), process.poll() is None
            process.kill() if in_time else None
            process.communicate(timeout=60)  # ends only when the workers have gone too
            _, left = psutil.wait_procs(family, timeout=3)
            seen, finished = job.result(), job.finished_stages()
            summary = _summary(job.start())
            resumed = {stage["stage"] for stage in summary["stages"] if stage["resumed"]}
            return {
                "Killed in time": in_time,
                _HAD_STAGES: bool(finished),
                "Equal": _is_equal(job.result(), self.result),
                "No partial output": seen is None or _is_equal(seen, self.result),
                "No stage again": summary["unchanged"] if seen else finished <= resumed,
                "Nothing left": not any(map(_is_running, left))
                and not list(job.folder.glob("scratch/*-stages-*")),
            }


def _is_running(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _trials(title: str, trial: Any, earliest: float, folder: Path) -> None:
    store, rng = Roll(200_000, 128).store(folder), np.random.default_rng(0)
    runs = {name: Undisturbed.of(store, steps) for name, steps in CHAINS.items()}
    outcomes: dict[str, list[dict[str, bool]]] = {name: [] for name in runs}
    for name in np.resize([*runs, "PCA and Isomap"], TRIALS).tolist():
        # A run that ends before the moment that was drawn has not been tried.
        while not (outcome := trial(runs[name], rng.uniform(earliest, 1))).pop("Killed in time"):
            if not all(passed for check, passed in outcome.items() if check != _HAD_STAGES):
                raise SystemExit(f"An undisturbed run of {name} gave {outcome}")
        outcomes[name].append(outcome)
    checks = list(outcomes["PCA"][0])
    print_header(title, "Job", "Trials", *checks)
    for name, own in outcomes.items():
        print_row(name, len(own), *(sum(each[check] for each in own) for check in checks))


def lost_workers(folder: Path, _: int) -> None:
    _trials("A worker is killed", Undisturbed.lose_a_worker, 0, folder)


def killed_commands(folder: Path, _: int) -> None:
    """The first third of a run is the start of Python and of the cluster."""
    _trials("The command is killed, and run again", Undisturbed.kill_the_command, 0.3, folder)


SUITES = {"lost-workers": lost_workers, "killed-commands": killed_commands}
