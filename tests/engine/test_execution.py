"""Running tasks on the threads of this process."""

import threading
import time

import dask
import pytest

from dask_dimred.cluster.tasks import for_each


@pytest.mark.parametrize("lazy", [False, True])
def test_an_error_waits_for_the_tasks_under_way(lazy):
    both_began, finished = threading.Barrier(2, timeout=30), []

    def step(fails):
        both_began.wait()
        if fails:
            raise KeyError("first")
        time.sleep(0.2)
        finished.append(True)

    with dask.config.set(num_workers=2), pytest.raises(KeyError, match="first"):
        for_each("step", step, [(True,), (False,)]).run(lazy=lazy)
    assert finished == [True]
