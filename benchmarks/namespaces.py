"""A cluster whose machines share nothing but a network, made of Linux's namespaces.

All of it lives in a user, network, mount and process namespace of its own. That needs no
privilege, has no route to the outside, and vanishes with its first process, however that ends.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
import zarr
from distributed import Client

import dask_dimred
from benchmarks.measure import print_header, print_row
from benchmarks.rolls import Roll

_ROWS = 100_000
_WORKERS, _MEMORY = ("worker-1", "worker-2"), "1GB"
_HUB = "10.0.0.1"
_ADDRESSES = {
    name: f"10.0.0.{at}" for at, name in enumerate(("s3", "scheduler", "client", *_WORKERS), 2)
}
_S3_PORT, _SCHEDULER_PORT = 9000, 8786
_SCHEDULER = f"tcp://{_ADDRESSES['scheduler']}:{_SCHEDULER_PORT}"
_HOME = "/run/home"
_BUCKET = "s3://data"
_BUCKET_VARIABLES = {
    "AWS_ENDPOINT_URL": f"http://{_ADDRESSES['s3']}:{_S3_PORT}",
    "AWS_ACCESS_KEY_ID": "benchmark",
    "AWS_SECRET_ACCESS_KEY": "benchmark",
    "AWS_EC2_METADATA_DISABLED": "true",
}
_NEW_PROCESSES = ("--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
# A machine has a name, a folder in memory with its copy of the package, and no disk to write to.
_BOOT = f"""
set -e
hostname "$1"
mount -t tmpfs home {_HOME}
mount -t tmpfs shm /dev/shm
cp -R --preserve=timestamps "$2" {_HOME}
for place in / /tmp "$2"; do mount -o remount,bind,ro "$(findmnt -no TARGET -T "$place")"; done
cd {_HOME}
shift 2
exec "$@"
"""
_WORK = {
    "Neighbours": ("neighbors", "-k", "10", "--param", "target_recall=0.95"),
    "Isomap": (
        *("reduce", "--method", "isomap", "--n-components", "2"),
        *("--param", "n_neighbors=10", "--param", "n_landmarks=64"),
    ),
}


def _wire() -> None:
    """Give each machine a network namespace, with a cable to a bridge in this one."""
    subprocess.run(["mount", "-t", "tmpfs", "run", "/run"], check=True)
    Path(_HOME).mkdir()
    lines = ["link set lo up", "link add name hub type bridge", "link set hub up"]
    lines += [f"address add {_HUB}/24 dev hub"]
    for name, address in _ADDRESSES.items():
        lines += [
            f"netns add {name}",
            f"link add name to-{name} up master hub type veth peer name eth0 netns {name}",
            f"-netns {name} address add {address}/24 dev eth0",
            f"-netns {name} link set eth0 up",
            f"-netns {name} link set lo up",
        ]
    for line in lines:
        subprocess.run(["ip", *line.split()], check=True)


def _python_on(machine: str) -> list[str]:
    package = str(Path(dask_dimred.__file__).parent)
    own = ["env", f"HOME={_HOME}", f"TMPDIR={_HOME}", f"PYTHONPATH={_HOME}", sys.executable]
    boot = ["unshare", "--uts", *_NEW_PROCESSES, "sh", "-c", _BOOT, "boot", machine, package]
    return ["ip", "netns", "exec", machine, *boot, *own]


def _serve(machine: str, port: int | None, *words: object) -> None:
    """Start a module that runs until this namespace ends, and wait until it listens."""
    log = Path("/run", f"{machine}.log")
    with log.open("w") as file:
        command = [*_python_on(machine), "-m", *map(str, words)]
        process = subprocess.Popen(command, stdout=file, stderr=file)
    while port:
        with socket.socket() as probe:
            if not probe.connect_ex((_ADDRESSES[machine], port)):
                return
        if process.poll() is not None:
            raise SystemExit(f"The machine '{machine}' did not start:\n{log.read_text()}")
        time.sleep(0.2)


def _start_cluster() -> None:
    def at(machine: str) -> list[str]:
        address = _ADDRESSES[machine]
        return ["--host", address, "--no-dashboard", "--dashboard-address", f"{address}:0"]

    _serve("s3", _S3_PORT, "moto.server", "--host", _ADDRESSES["s3"], "--port", _S3_PORT)
    port = _SCHEDULER_PORT
    _serve("scheduler", port, "dask", "scheduler", "--port", port, *at("scheduler"))
    for name in _WORKERS:
        size = ("--nthreads", 1, "--memory-limit", _MEMORY)
        _serve(name, None, "dask", "worker", _SCHEDULER, "--name", name, *size, *at(name))


def _command(python: Sequence[str], *words: object) -> subprocess.CompletedProcess[str]:
    command = [*python, "-m", "dask_dimred", *map(str, words), "--json"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def _result(done: subprocess.CompletedProcess[str], output: str) -> dict[str, Any]:
    if done.returncode:
        raise SystemExit(f"The command failed with status {done.returncode}:\n{done.stderr}")
    group = zarr.open_group(output, mode="r")
    return {name: group[name][:] for name in group.attrs["dimred_arrays"]}


def _on_cluster(work: Sequence[str], output: str, scratch: str) -> subprocess.CompletedProcess[str]:
    places = f"{_BUCKET}/in", output, "--scheduler", _SCHEDULER, "--scratch", scratch
    return _command(_python_on("client"), *work, *places)


def _local_result(work: Sequence[str], store: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(dir=store.parent) as folder:
        size = "--workers", len(_WORKERS), "--memory-limit", _MEMORY
        places = store, f"{folder}/out", "--scratch", f"{folder}/scratch"
        return _result(_command([sys.executable], *work, *places, *size), f"{folder}/out")


def _executed(client: Client) -> np.ndarray:
    counts = client.run(lambda dask_worker: (dask_worker.name, dask_worker.state.executed_count))
    return np.array([count for _, count in sorted(counts.values())])


def _compare(store: Path) -> None:
    """Run as the first process of the new namespaces."""
    _wire()
    expected = {title: _local_result(work, store) for title, work in _WORK.items()}
    _start_cluster()
    files = fsspec.filesystem("s3", use_listings_cache=False)
    files.mkdir(_BUCKET)
    files.put(f"{store}/", f"{_BUCKET}/in", recursive=True)

    rows, columns = zarr.open_array(store, mode="r").shape
    print_header(
        f"{rows:,} x {columns} from bucket to bucket, on machines that share no folder",
        *("Work", "Tasks of each worker", "Scratch objects left", "Equal to a local run"),
    )
    with Client(_SCHEDULER) as client:
        client.wait_for_workers(len(_WORKERS), timeout=600)
        for title, work in _WORK.items():
            before, output = _executed(client), f"{_BUCKET}/{title}"
            found = _result(_on_cluster(work, output, f"{_BUCKET}/scratch"), output)
            tasks = " and ".join(map(str, _executed(client) - before))
            equal = all(np.array_equal(found[name], own) for name, own in expected[title].items())
            print_row(title, tasks, len(files.find(f"{_BUCKET}/scratch")), "yes" if equal else "NO")
            if not equal:
                raise SystemExit(f"{title} differs from the local run.")
    control = _on_cluster(_WORK["Neighbours"], f"{_BUCKET}/control", f"{_HOME}/scratch")
    if not control.returncode or "cannot see" not in control.stderr:
        raise SystemExit(f"A scratch folder on the client was not refused:\n{control.stderr}")
    print("\nWith scratch storage in the client's own folder, the run is refused.")


def main(folder: Path, _: int) -> None:
    # No credentials, proxies or Dask settings of this machine go along.
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    variables = {**kept, **_BUCKET_VARIABLES, "HOME": _HOME}
    variables["PATH"] += ":/usr/sbin:/sbin"
    inside = [sys.executable, "-m", __name__, str(Roll(_ROWS, 32).store(folder).resolve())]
    words = ["unshare", "--map-root-user", "--net", *_NEW_PROCESSES, *inside]
    if subprocess.run(words, env=variables, check=False).returncode:
        raise SystemExit("The run failed. It needs user namespaces, util-linux and iproute2.")


SUITES = {"namespaces": main}

if __name__ == "__main__":
    if os.getpid() != 1:
        raise SystemExit("Run this as `python -m benchmarks --only namespaces`.")
    _compare(Path(sys.argv[1]))
