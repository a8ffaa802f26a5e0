import itertools
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute import shuffle as shuffling
from dask_dimred.engine.compute.shuffle import Shuffle
from dask_dimred.numerics.blocks import dense, spans
from dask_dimred.storage.scratch import MemoryFiles, Scratch


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_a_bucket_has_its_rows_in_the_order_of_sending(form):
    rng = np.random.default_rng(0)
    values, ids = rng.poisson(0.5, (90, 6)).astype("f4"), np.arange(90)
    wanted = rng.choice([0, 1, 3], 90)
    shuffle = Shuffle(MemoryFiles(), "rows", 4)
    assert shuffle.sent(0) is None
    for rows in (slice(50, 90), slice(0, 1), slice(1, 50)):
        shuffle.send(rows.start, wanted[rows], [form(values[rows]), ids[rows]])
    buckets = shuffle.buckets([shuffle.sent(start) for start in (0, 1, 50)])

    assert [bucket.n_rows for bucket in buckets] == np.bincount(wanted).tolist()
    assert shuffle.read(buckets.pop(2)) == []
    for bucket in buckets:
        own = wanted == bucket.number
        runs = [shuffle.read(run) for run in bucket.split(7)]
        assert max(numbers.size for _, numbers in runs) <= 7
        np.testing.assert_array_equal(np.vstack([dense(rows) for rows, _ in runs]), values[own])
        np.testing.assert_array_equal(shuffle.read(bucket)[1], ids[own])
        if form is sp.csr_array:
            assert bucket.entries == np.count_nonzero(values[own]) / own.sum()


def _sendings(form, n_buckets, n_senders, order):
    """Give rows, their buckets, and which rows each sender has. One sender has none."""
    rng, n = np.random.default_rng(1), 40 * n_senders
    wanted = {
        "mixed": rng.integers(n_buckets, size=n),
        "sorted": np.sort(rng.integers(n_buckets, size=n)),
        "crowded": np.full(n, n_buckets - 1),
    }[order]
    edges = [0, 0, *np.sort(rng.choice(np.arange(1, n), n_senders - 2, replace=False)), n]
    values = form(rng.poisson(0.5, (n, 6)).astype("f4"))
    return values, wanted, [slice(a, b) for a, b in itertools.pairwise(edges)]


def _shuffled(shuffle, values, wanted, senders, lazily):
    def send(position, rows):
        return shuffle.send(position, wanted[rows], [values[rows], np.arange(len(wanted))[rows]])

    sending = for_each("send", send, list(enumerate(senders)))
    if lazily:
        return shuffle.for_each_bucket("read", shuffle.read, sending).run(lazy=True)
    return [shuffle.read(bucket) for bucket in shuffle.buckets(sending.run(lazy=True))]


@pytest.mark.parametrize("lazily", [False, True])
@pytest.mark.parametrize("order", ["mixed", "sorted", "crowded"])
@pytest.mark.parametrize(
    ("form", "n_buckets"), [(np.asarray, 11), (sp.csr_array, 5), (np.asarray, 28)]
)
def test_relays_change_no_bucket(monkeypatch, form, n_buckets, order, lazily):
    monkeypatch.setattr(shuffling, "FAN_OUT", 3)
    values, wanted, senders = _sendings(form, n_buckets, 11, order)
    found = _shuffled(Shuffle(Scratch(), "rows", n_buckets), values, wanted, senders, lazily)

    assert len(found) == n_buckets
    for number, columns in enumerate(found):
        own = np.flatnonzero(wanted == number)
        assert bool(columns) == bool(own.size)
        if columns:
            np.testing.assert_array_equal(dense(columns[0]), dense(values)[own])
            np.testing.assert_array_equal(columns[1], own)


@pytest.mark.parametrize("lazily", [False, True])
def test_requests_grow_as_the_data_do_and_not_as_their_square(monkeypatch, lazily):
    monkeypatch.setattr(shuffling, "FAN_OUT", 4)
    reads, read = [], Scratch.read
    monkeypatch.setattr(Scratch, "read", lambda *given: reads.append(1) or read(*given))
    rng, n = np.random.default_rng(0), 64
    values, wanted = rng.random((n * 640, 16)), rng.integers(n, size=n * 640)
    _shuffled(Shuffle(Scratch(), "rows", n), values, wanted, list(spans(n * 640, 640)), lazily)
    # Three levels of four groups, with pieces that are at least two thirds full. Not 64 x 64.
    assert len(reads) <= 3 * 4 * n * 1.5


def test_a_relay_holds_no_more_than_a_sender_and_leaves_one_copy(monkeypatch):
    monkeypatch.setattr(shuffling, "FAN_OUT", 3)
    shuffle, rows = Shuffle(Scratch(), "rows", 27), np.zeros((1000, 16))
    receipts = [shuffle.send(at, np.full(1000, at % 2), [rows]) for at in range(12)]
    assert [bucket.n_rows for bucket in shuffle.buckets(receipts)][:3] == [6000, 6000, 0]
    sizes = [file.stat().st_size for file in Path(shuffle.files.path).glob("rows.*")]
    assert max(sizes) < 1.1 * rows.nbytes
    assert sum(sizes) < 1.1 * 12 * rows.nbytes


def test_reading_does_not_use_pythons_parser_which_threads_cannot_share(monkeypatch):
    columns = [np.arange(6.0).reshape(3, 2), np.empty((3, 0), "i1"), sp.csr_array((3, 4))]
    shuffle = Shuffle(MemoryFiles(), "rows", 1)
    (bucket,) = shuffle.buckets([shuffle.send(0, np.zeros(3, int), columns)])
    with monkeypatch.context() as patch:
        patch.delattr("ast.parse")
        found = shuffle.read(bucket)
    for block, sent in zip(found, columns, strict=True):
        np.testing.assert_array_equal(dense(block), dense(sent), strict=True)
