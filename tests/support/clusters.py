"""Clusters of real processes on the loopback interface."""

import contextlib
import logging
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

from distributed import Client, LocalCluster


@contextlib.contextmanager
def local_cluster(n_workers, **options):
    options = {"threads_per_worker": 1, "memory_limit": "1GB", **options}
    # A cluster leaves its workers' BLAS settings in this process's environment.
    with (
        mock.patch.dict(os.environ),
        LocalCluster(
            n_workers=n_workers,
            host="127.0.0.1",
            protocol="tcp",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,
            **options,
        ) as cluster,
    ):
        yield cluster


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def program(words, **options):
    """Run a program of this environment, and kill it and its children in the end."""
    words = [Path(sys.executable).with_name(words[0]), *words[1:]]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(words, start_new_session=True, **quiet | options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def scheduler_program():
    port = str(free_port())
    words = ["dask", "scheduler", "--host", "127.0.0.1", "--port", port, "--no-dashboard"]
    with program([*words, "--dashboard-address", "127.0.0.1:0"]) as process:
        Client(f"tcp://127.0.0.1:{port}", timeout=60).close()
        yield process, f"tcp://127.0.0.1:{port}"
