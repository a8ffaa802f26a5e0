"""Measuring and reporting. The counters are Linux's."""

import contextlib
import logging
import multiprocessing
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, LocalCluster

# A contestant that takes longer than this runs once.
SLOW_SECONDS = 60

Run = dict[str, Any]


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def peak_memory(pid: int) -> int:
    """Give the most resident bytes that a process has had; 0 once it has ended.

    `getrusage` would not do: its peak is inherited from the parent.
    """
    try:
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    except OSError:
        return 0
    return 1024 * int(found[1]) if found else 0


def _with_peak(function: Callable[..., Run], options: dict[str, Any]) -> Run:
    return {**function(**options), "peak": peak_memory(os.getpid())}


def isolated(function: Callable[..., Run], **options: Any) -> Run:
    """Call a contestant in a new process, and add that process's "peak" memory to its result."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, options).result()


def median_run(
    repeats: int, function: Callable[..., Run], first: Run | None = None, **options: Any
) -> Run:
    """Give the run with the median "seconds". The `first` may have been made already."""
    runs = [first or isolated(function, **options)]
    while len(runs) < repeats and runs[0]["seconds"] < SLOW_SECONDS:
        runs.append(isolated(function, **options))
    return sorted(runs, key=lambda run: run["seconds"])[len(runs) // 2]


@contextlib.contextmanager
def local_client(workers: int, memory: str) -> Iterator[Client]:
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    local |= {"worker_dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(n_workers=workers, memory_limit=memory, **local) as cluster,
        Client(cluster) as client,
    ):
        yield client


def warm(store: Path) -> None:
    """Bring a store into the page cache."""
    for path in store.rglob("*"):
        if path.is_file():
            path.read_bytes()


def worst_error(found: Sequence[float] | None, exact: np.ndarray) -> str:
    return "" if found is None else f"{np.abs(np.asarray(found) / exact - 1).max():.1e}"


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(*columns)
    print("|" + "---|" * len(columns))
