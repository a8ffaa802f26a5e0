"""Pickling a model together with its tables, whose scratch files end with their process.

Only an estimator's pickle holds their contents. A task graph holds tables and never an estimator,
so it stays small.
"""

import copy
import dataclasses
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
from dask.utils import format_bytes

from dask_dimred.errors import InputError
from dask_dimred.storage.scratch import Scratch, check_space
from dask_dimred.storage.tables import Table

# Dumping and loading each hold all of it in memory.
LARGEST_PICKLE = 256 * 2**20


class TooLargeToPickleError(InputError, pickle.PicklingError):
    """A model's tables would not fit in memory."""


def _restored(contents: dict[str, bytes]) -> Scratch:
    """Make a folder that this process owns. Pickles name this function, so it stays here."""
    check_space(sum(map(len, contents.values())))
    folder = Scratch()
    for name, data in contents.items():
        folder.write(name, data)
    return folder


@dataclasses.dataclass
class _Contents:
    """Stands for a folder in a pickle, and is loaded as a new one with the files of these sizes."""

    folder: Scratch
    sizes: dict[str, int] = dataclasses.field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, ({at: self.folder.read(at, 0, size) for at, size in self.sizes.items()},)


def _with_tables(value: Any, change: Callable[[Table], Table]) -> Any:
    """Change each table in scratch storage. Copy only the records and containers that hold one."""
    if isinstance(value, Table):
        return change(value) if value.lazy else value
    parts: dict[Any, Any]
    if is_record := dataclasses.is_dataclass(value) and not isinstance(value, type):
        parts = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif type(value) in (dict, list, tuple):
        parts = value if type(value) is dict else dict(enumerate(value))
    else:
        return value
    changed = {name: _with_tables(part, change) for name, part in parts.items()}
    if all(changed[name] is part for name, part in parts.items()):
        return value
    if not is_record:
        return changed if type(value) is dict else type(value)(changed.values())
    twin = copy.copy(value)
    vars(twin).update(changed)
    return twin


def with_contents(state: dict[str, Any], owner: str) -> dict[str, Any]:
    """Give the attributes of the estimator `owner`, such that a pickle of them stands alone."""
    folders: dict[str, _Contents] = {}

    def carried(table: Table) -> Table:
        assert isinstance(table.files, Scratch)
        contents: Any = folders.setdefault(table.files.path, _Contents(table.files))
        for name, layout in table.layouts.items():
            for segment, rows in enumerate(np.diff(layout.edges).tolist()):
                contents.sizes[f"{name}.{segment}"] = rows * layout.row_bytes
        return Table(contents, table.layouts)

    state = _with_tables(state, carried)
    if (nbytes := sum(sum(each.sizes.values()) for each in folders.values())) > LARGEST_PICKLE:
        raise TooLargeToPickleError(
            f"This {owner} has {format_bytes(nbytes)} in scratch storage, and a pickle carries at "
            f"most {format_bytes(LARGEST_PICKLE)}. Store it with dask_dimred.save_model, and get "
            "it back with load_model."
        )
    return state
