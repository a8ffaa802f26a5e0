"""Finding the columns that make the matrix in a Parquet store."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from dask_dimred.engine.data.coordinates import Coordinate, Domain
from dask_dimred.errors import InputError, hint
from dask_dimred.io.catalog import Node
from dask_dimred.io.parquet.column import ParquetColumn
from dask_dimred.io.parquet.matrix import ParquetMatrix
from dask_dimred.io.parquet.store import ParquetStore
from dask_dimred.io.watching import note_array
from dask_dimred.storage import stores

_MOST_NAMED = 3
_TIME = "time"
# The files have one stamp for all their columns.
_WHOLE = Node("", 3, {}, {})


def _lacking(store: ParquetStore, name: Any) -> InputError:
    where, guess = stores.address(store), hint(str(name), store.columns)
    return InputError(f"{where} has no column {name!r}. {guess}{_listed(store)}")


def _listed(store: ParquetStore) -> str:
    names = list(map(repr, store.columns))
    return f"It has {', '.join(names[:20])}{', ...' * (len(names) > 20)}."


def open_column(store: ParquetStore, name: str) -> ParquetColumn:
    """Open a column of labels, flags or ids."""
    if name not in store.columns:
        raise _lacking(store, name)
    note_array(store, _WHOLE)
    return ParquetColumn.of(store, name)


def _chosen(store: ParquetStore, key: str | Sequence[str] | None) -> list[str]:
    columns, where = store.columns, stores.address(store)
    if key is None:
        vectors = [name for name, own in columns.items() if len(own["shape"]) > 1]
        if not vectors:
            raise InputError(
                f"{where} has no columns of vectors. Give a list of columns of numbers by `key`. "
                f"{_listed(store)}"
            )
        if vectors[1:]:
            named = ", ".join(map(repr, vectors))
            raise InputError(
                f"{where} has {len(vectors)} columns of vectors: {named}. Choose one by `key`."
            )
        return vectors
    names = [key] if isinstance(key, str) else list(key)
    for name in names:
        if name not in columns:
            raise _lacking(store, name)
    return names


def open_array(store: ParquetStore, name: str) -> da.Array:
    """Open a column of an output as it was written: 1-D, or 2-D if it holds vectors."""
    if len(store.columns[name]["shape"]) == 1:
        return ParquetColumn.of(store, name).lazy()
    matrix = ParquetMatrix(store, [name], name)
    return matrix.to_dask((matrix.finest.heights, -1))


def open_table(
    store: ParquetStore, key: str | Sequence[str] | None
) -> tuple[ParquetMatrix, Node, Domain]:
    """Give the matrix, a node whose attribute "keys" lists its columns, and its two axes."""
    store.check_has_rows()
    note_array(store, _WHOLE)
    names = _chosen(store, key)
    path = ",".join(names if len(names) <= _MOST_NAMED else [names[0], "...", names[-1]])
    matrix, coordinates = ParquetMatrix(store, names, path), []
    if not matrix.has_vectors:
        coordinates.append(Coordinate("feature", ["feature"], np.array(names, object)))
    if store.columns.get(_TIME, {}).get("data_type", "").startswith(("timestamp", "date")):
        times = ParquetColumn.of(store, _TIME).lazy()
        coordinates.append(Coordinate.of(_TIME, ["sample"], times, {}))
    attributes = store.notes | {"keys": names}
    dims = ["sample", "dim_1" if matrix.has_vectors else "feature"]
    node = Node(path, 3, {"shape": matrix.shape}, attributes)
    return matrix, node, Domain(dims, matrix.shape, coordinates)
