"""Parquet files as other tools write them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def lists(X, kind="fixed"):
    fixed = pa.FixedSizeListArray.from_arrays(pa.array(X.ravel()), X.shape[1])
    types = {"fixed": fixed.type, "list": pa.list_(fixed.type.value_type)}
    return fixed.cast(types.get(kind, pa.large_list(fixed.type.value_type)))


def write_vectors(path, X, first=0, *, kind="fixed", groups=None, **columns):
    """Write the columns `doc` and `vector`, in row groups of the given heights."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    vectors = lists(X, kind) if isinstance(X, np.ndarray) else X
    ids = [f"d{first + at}" for at in range(len(X))]
    table = pa.table({"doc": pa.array(ids, pa.string()), "vector": vectors, **columns})
    with pq.ParquetWriter(path, table.schema) as writer:
        start = 0
        for height in groups or [len(X)]:
            writer.write_table(table.slice(start, height))
            start += height
    return path
