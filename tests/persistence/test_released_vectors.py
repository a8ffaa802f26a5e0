"""Embeddings of format 4 with ids and in float16, as Zarr and as Parquet."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import dask_dimred as ddr


@pytest.mark.parametrize("name", ["embedding-4-ids", "embedding-4-parquet"])
def test_an_embedding_of_format_4_opens_with_its_ids(name, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "released" / f"{name}.zip", tmp_path / "old")
    rows = ddr.open_matrix(tmp_path / "old")
    assert rows.dtype == np.float16
    assert_array_equal(rows, np.arange(24).reshape(8, 3) / 4)
    ddr.write_embedding(rows, tmp_path / "new.parquet")
    assert pd.read_parquet(tmp_path / "new.parquet")["doc"].tolist() == [f"d{i}" for i in range(8)]
