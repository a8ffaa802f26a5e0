import numpy as np
import pytest
import scipy.sparse as sp

from dask_dimred.engine.compute.shuffle import Shuffle
from dask_dimred.numerics.blocks import dense
from dask_dimred.storage.scratch import MemoryFiles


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
