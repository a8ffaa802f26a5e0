"""Learning what is opened, so that a command can tell whether its output is up to date."""

import contextlib
import uuid
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from zarr.abc.store import Store

from dask_dimred.storage import stores

# What an output of format 2 or earlier has got wrong, if its input is of such a kind. The names
# are stored in outputs.
CORRECTIONS = {
    "markers": (
        "took values for data that the input marks as missing, by a valid range, by nodata or as "
        "VCF Zarr does"
    ),
    "coordinates": "did not find the coordinates that lie in other groups",
    "scaled-weights": "let scaling cancel the weights",
    "pixel-order": "did not put an image of labels into the order of sample_dims",
    "label-names": "matched labels to rows by position, and not by name",
}


@dataclass(frozen=True)
class Watch:
    """The arrays that were opened, each as its store and its node.

    Attributes
    ----------
    arrays : list
        Values, masks, labels, and the coordinates beside them. Their digest is in every output.
    context : list
        Arrays that outputs of format 2 knew nothing of, such as scalar and inherited coordinates.
    corrections : set
        Those of `CORRECTIONS` that apply, each with the address of its store, or "" for all.
    token : str
        Stands for the state of whatever cannot be listed, so that no other run has the same.
    """

    arrays: list[tuple[Store, Any]] = field(default_factory=list)
    context: list[tuple[Store, Any]] = field(default_factory=list)
    corrections: set[tuple[str, str]] = field(default_factory=set)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def lacking_in(self, record: dict[str, Any]) -> list[str]:
        """Name the corrections that bear on the inputs of an output, and that it is older than."""
        bearing = {
            name
            for name, store in self.corrections
            if any(f"{array}/".startswith(f"{store}/") or not store for array in record["inputs"])
        }
        return sorted(bearing.difference(record.get("corrections", ())))


_active: ContextVar[Watch | None] = ContextVar("watch", default=None)


@contextlib.contextmanager
def _using(watch: Watch) -> Iterator[Watch]:
    token = _active.set(watch)
    try:
        yield watch
    finally:
        _active.reset(token)


def watching() -> contextlib.AbstractContextManager[Watch]:
    return _using(Watch())


def as_context() -> contextlib.AbstractContextManager[Watch]:
    """Count the arrays that are opened meanwhile as context."""
    watch = _active.get() or Watch()
    return _using(replace(watch, arrays=watch.context))


def note_array(store: Store, node: Any) -> None:
    if watch := _active.get():
        watch.arrays.append((store, node))


def note_correction(name: str, store: Store | None = None) -> None:
    if watch := _active.get():
        watch.corrections.add((name, "" if store is None else stores.address(store)))
