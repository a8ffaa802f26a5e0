"""Graph methods with scratch storage in a simulated bucket, which counts and delays requests."""

import asyncio
import shutil
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import dask
import fsspec
from fsspec.asyn import AsyncFileSystem
from fsspec.implementations.local import LocalFileSystem

import dask_dimred as ddr
from benchmarks.measure import Run, isolated, print_header, print_row, timed, warm
from benchmarks.rolls import Roll

_DELAY = 0.03
_TASK_BYTES = 550_000_000  # what a worker of 1 GB has


class SimulatedBucket(AsyncFileSystem):
    """A folder behind the interface of object storage. Each request first waits for `delay`."""

    protocol = "simulated"
    root_marker = "/"
    requests: ClassVar[Counter[str]] = Counter()
    delay = 0.0

    async def _request(self, name: str, *given: Any, **options: Any) -> Any:
        self.requests[name] += 1
        await asyncio.sleep(self.delay)
        return getattr(LocalFileSystem(auto_mkdir=True), name)(*given, **options)

    async def _cat_file(self, path: str, start: Any = None, end: Any = None, **_: Any) -> Any:
        return await self._request("cat_file", path, start, end)

    async def _pipe_file(self, path: str, value: bytes, **_: Any) -> None:
        await self._request("pipe_file", path, value)

    async def _info(self, path: str, **_: Any) -> Any:
        return await self._request("info", path)

    async def _ls(self, path: str, detail: bool = True, **_: Any) -> Any:
        return await self._request("ls", path, detail)

    async def _rm_file(self, path: str, **_: Any) -> None:
        await self._request("rm_file", path)

    async def _rm(self, path: str, recursive: bool = False, **_: Any) -> None:
        await self._request("rm", path, recursive)  # a real one takes 1,000 keys in a request


def _neighbours(X: Any) -> None:
    search = ddr.NearestNeighbors(n_neighbors=15, target_recall=0.95, random_state=0).fit(X)
    dask.compute(search.kneighbors(return_distance=False).max())


def _isomap(X: Any) -> None:
    ddr.Isomap(n_neighbors=10, n_landmarks=64, random_state=0).fit(X)


def _in_bucket(work: Callable[[Any], None], store: Path, threads: int, delay: float) -> Run:
    fsspec.register_implementation("simulated", SimulatedBucket, clobber=True)
    warnings.simplefilter("ignore", ddr.QualityWarning)
    work(Roll(5000, 32)._band(0))  # to load the compiled kernels
    SimulatedBucket.delay, folder = delay, store.with_suffix(".bucket").absolute()
    folder.mkdir(exist_ok=True)
    settings = {"scratch": f"simulated://{folder}", "memory-limit": threads * _TASK_BYTES}
    with dask.config.set(
        {f"dimred.{name}": value for name, value in settings.items()}, num_workers=threads
    ):
        seconds, _ = timed(lambda: work(ddr.open_matrix(store)))
    shutil.rmtree(folder)
    return {"seconds": seconds, "requests": SimulatedBucket.requests.total()}


def _table(
    title: str, folder: Path, *trials: tuple[Callable[[Any], None], int, int, float]
) -> None:
    """Run each method on so many rows and threads, with a delay. Ratios are to its first run."""
    print_header(title, "", "Rows", "Threads", "Delay", "Time", "Ratio", "Requests", "Ratio")
    firsts: dict[Any, Run] = {}
    for work, rows, threads, delay in trials:
        warm(store := Roll(rows, 32).store(folder))
        run = isolated(_in_bucket, work=work, store=store, threads=threads, delay=delay)
        first = firsts.setdefault(work, run)
        print_row(
            work.__name__.strip("_").capitalize(),
            f"{rows:,}",
            threads,
            f"{1000 * delay:.0f} ms",
            f"{run['seconds']:.1f} s",
            f"{run['seconds'] / first['seconds']:.2f}",
            f"{run['requests']:,}",
            f"{run['requests'] / first['requests']:.2f}",
        )


def latency(folder: Path, _: int) -> None:
    trials = [(work, 10**6, 2, delay) for work in (_neighbours, _isomap) for delay in (0, _DELAY)]
    _table("A delay on each request, simulated", folder, *trials)


def requests(folder: Path, _: int) -> None:
    searches = [(_neighbours, rows, 2, 0) for rows in (8 * 10**6, 32 * 10**6)]
    fits = [(_isomap, 10**6, threads, 0) for threads in (4, 32)]
    _table("Requests to a simulated bucket", folder, *searches, *fits)


SUITES = {"bucket-latency": latency, "bucket-requests": requests}
