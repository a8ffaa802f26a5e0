import pickle
import threading
import time
from functools import partial

import numpy as np
import pytest

from dask_dimred.storage.overlap import overlapped
from dask_dimred.storage.scratch import MemoryFiles
from dask_dimred.storage.tables import Table, end_to_end, write_segment


class SlowFiles(MemoryFiles):
    """Notes the most reads and the most bytes that were under way at once."""

    remote = True
    lock = threading.Lock()

    def __init__(self):
        super().__init__()
        self.now, self.most, self.reads = np.zeros(2, int), np.zeros(2, int), 0

    def read(self, name, start, stop):
        with self.lock:
            self.now += 1, stop - start
            self.most, self.reads = np.maximum(self.most, self.now), self.reads + 1
        time.sleep(0.005)
        with self.lock:
            self.now -= 1, stop - start
        return super().read(name, start, stop)


def slow_table(n_arrays, n_segments, nbytes):
    files = SlowFiles()
    segments = [
        write_segment(files, at, {str(i): np.full(nbytes, at, np.uint8) for i in range(n_arrays)})
        for at in range(n_segments)
    ]
    return Table(files, end_to_end(segments))


def test_reads_within_reads_share_64_requests():
    table = slow_table(8, 40, 1)
    for values in table.read_all(table.layouts):
        assert values.tolist() == list(range(40))
    assert 1 < table.files.most[0] <= 64


def test_several_arrays_share_16_megabytes():
    table = slow_table(6, 1, 6 * 2**20)
    table.read_all(table.layouts)
    table.segments(table.layouts, 0)
    assert table.files.most[1] <= 16 * 2**20


def test_requests_that_are_left_unread_give_their_room_back():
    for _ in range(3):
        results = overlapped([(int, 2**20)] * 40, remote=True)
        next(results)
        results.close()
    together = threading.Barrier(16, timeout=60)
    assert len(set(overlapped([(together.wait, 2**20)] * 16, remote=True))) == 16


def test_a_handle_fetches_a_small_array_once_and_travels_without_it():
    table = slow_table(1, 1, 1000)
    assert table.read("0").size + table.read("0", 10, 20).size == 1010
    assert table.files.reads == 1
    copy = pickle.loads(pickle.dumps(table))
    copy.read("0")
    assert copy.files.reads == 2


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
