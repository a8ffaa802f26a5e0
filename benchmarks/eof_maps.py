"""From a climate cube to rotated EOFs, their correlation maps and a written reconstruction."""

import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from distributed import KilledWorker

from benchmarks.command import WORKERS
from benchmarks.fields import N_MODES, Cube
from benchmarks.measure import (
    Run,
    isolated,
    local_client,
    peak_memory,
    print_header,
    print_row,
    warm,
)

STEPS = ("Fit and rotate", "Maps", "Reconstruction")
# A contestant yields after each step: the variances, the correlation maps, and nothing.
Contestant = Callable[[Path, Path], Iterator[Any]]


def ours(store: Path, output: Path) -> Iterator[Any]:
    import dask_dimred as ddr

    X = ddr.open_matrix(store, weights="coslat")
    pca = ddr.PCA(N_MODES, rotation="varimax", random_state=0).fit(X)
    yield pca.explained_variance_
    yield ddr.to_xarray(pca, X, maps="correlation")["components"].values
    yield ddr.reconstruct(pca, X).to_zarr(output) and None


def xeofs(store: Path, output: Path) -> Iterator[Any]:
    """It has no correlation maps of one field, so those are one product in xarray.

    Its scores are chunked, since the reconstruction would otherwise be made whole in the client,
    and that is written in the field's own type, as ours is.
    """
    from xeofs.single import EOF, EOFRotator

    field = xr.open_zarr(store)["sst"]
    model = EOF(N_MODES, use_coslat=True, random_state=0).fit(field, "time")
    rotated = EOFRotator(N_MODES, max_iter=3000).fit(model)
    yield rotated.explained_variance().values
    scores = rotated.scores().compute()
    unit = ((scores - scores.mean("time")) / scores.std("time")).astype(field.dtype)
    found = xr.dot(unit, field - field.isel(time=0), dim="time", optimize=True)
    yield (found / field.std("time") / field.sizes["time"]).transpose("mode", ...).values
    found = rotated.inverse_transform(scores.chunk(time=50)).astype(field.dtype)
    yield found.drop_attrs().rename("sst").to_zarr(output) and None


def _import(library: str) -> None:
    __import__(library)


def on_workers(contestant: Contestant, library: str, store: Path, memory: str) -> Run:
    """Time the steps on a cluster that is up, and whose workers have imported the library."""
    warm(store)
    with (
        warnings.catch_warnings(action="ignore"),
        tempfile.TemporaryDirectory(dir=store.parent) as folder,
        local_client(WORKERS, memory) as client,
    ):
        _import(library)
        client.run(_import, library)
        first = {nanny.pid for nanny in client.cluster.workers.values()}
        results, times = [], [time.perf_counter()]
        try:
            for result in contestant(store, Path(folder, "out")):
                results.append(result)
                times.append(time.perf_counter())
        except KilledWorker:
            return {}
        last = {nanny.pid for nanny in client.cluster.workers.values()}
        workers = {"worker": max(map(peak_memory, last)), "restarts": len(last - first)}
        written, field = (xr.open_zarr(at)["sst"][::25] for at in (Path(folder, "out"), store))
        left = float((written - field).var() / (field - field.mean("time")).var())
    return {"steps": np.diff(times), "results": results, "left": left, **workers}


def compare(folder: Path, _: int, shrink: int, *, peer: bool) -> None:
    """xeofs gets more memory: workers of 2 GB pause under its graph, and never go on."""
    grid = (360, 720) if shrink == 1 else (36, 72)
    cube = Cube(max(2, 100 // shrink) * 50, (50, *grid), grid)
    entries = {"dask_dimred": (ours, "2GB")} | ({"xeofs": (xeofs, "8GB")} if peer else {})
    store, first = cube.store(folder), {}
    print_header(
        f"{N_MODES} rotated EOFs of {cube.n_times:,} x {grid[0]} x {grid[1]}, mapped and written",
        *("", "Each worker", *STEPS, "In all", "Ratio", "Client peak", "Worker peak"),
        *("Workers restarted", "Variance of the modes", "Mean squared correlation"),
        "Residual over variance, in every 25th map",
    )
    for library, (contestant, memory) in entries.items():
        run = isolated(
            on_workers, contestant=contestant, library=library, store=store, memory=memory
        )
        if "steps" not in run:
            print_row(library, memory, "its workers kept dying")
            continue
        first, (variances, maps, _) = first or run, run["results"]
        print_row(
            library,
            memory,
            *(f"{seconds:.1f} s" for seconds in (*run["steps"], run["steps"].sum())),
            f"{run['steps'].sum() / first['steps'].sum():.1f}",
            *(f"{run[each] / 1e9:.2f} GB" for each in ("peak", "worker")),
            run["restarts"],
            f"{variances.sum():.6g}",
            f"{np.square(maps).sum(axis=0).mean():.4f}",
            f"{run['left']:.3f}",
        )


SUITES = {"eof-maps": partial(compare, peer=False), "eof-maps-xeofs": partial(compare, peer=True)}
