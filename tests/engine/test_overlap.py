import threading
from functools import partial

import pytest

from dask_dimred.storage.overlap import overlapped


def test_remote_requests_are_under_way_together_and_come_in_order():
    together = threading.Barrier(8, timeout=60)

    def request(number):
        together.wait()
        return number

    requests = [(partial(request, number), 1000) for number in range(64)]
    assert list(overlapped(requests, remote=True)) == list(range(64))


@pytest.mark.parametrize(
    ("remote", "megabytes", "ahead"), [(True, 4, 4), (True, 99, 1), (False, 1, 1)]
)
def test_no_more_is_fetched_ahead_than_16_megabytes(remote, megabytes, ahead):
    started = []
    requests = [(partial(started.append, at), megabytes * 2**20) for at in range(20)]
    results = overlapped(requests, remote=remote)
    next(results)
    results.close()
    assert len(started) == ahead


def test_a_failed_request_is_raised_in_its_turn():
    results = overlapped([(int, 0), (partial(int, "x"), 0), (int, 0)], remote=True)
    assert next(results) == 0
    with pytest.raises(ValueError, match="invalid literal"):
        next(results)
