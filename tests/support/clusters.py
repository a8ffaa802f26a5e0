"""Clusters of real processes on the loopback interface."""

import contextlib
import logging
import os
from unittest import mock

from distributed import LocalCluster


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
