"""One column of class labels, of which some may be missing."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.targets import MISSING, TARGETS, required_targets, store_targets
from dask_dimred.errors import InputError, warn
from dask_dimred.numerics.blocks import Array
from dask_dimred.storage.scratch import Files
from dask_dimred.storage.tables import Table


def as_labels(y: Any, user: str) -> Any:
    y = required_targets(y, user)
    if y.shape[1:] not in ((), (1,)):
        raise InputError(f"y has {y.shape[1]} columns. Give one label for each row of X.")
    return y


def classes_in_a_sample(y: Any) -> int:
    """Count the labels that differ in some chunks from all over y, which may be sorted."""
    if isinstance(y, da.Array):
        y = y.blocks[np.unique(np.linspace(0, y.numblocks[0] - 1, 8, dtype=int)).tolist()]
        return len(set().union(*(own.compute().ravel().tolist() for own in y.blocks)) - {None})
    return len({label for label in np.ravel(y).tolist() if label == label} - {None})


def _count(table: Table, n_classes: int, segment: int) -> Array:
    codes = table.segment(TARGETS, segment)[:, 0]
    return np.bincount(codes[codes != MISSING], minlength=n_classes)


def _locate(table: Table, segment: int, ranks: Array) -> tuple[Array, Array]:
    codes = table.segment(TARGETS, segment)[:, 0]
    at = np.flatnonzero(codes != MISSING)[ranks]
    return at + table.layouts[TARGETS].edges[segment], codes[at]


@dataclass(frozen=True)
class Labels:
    """Each row's position in `classes`, or `MISSING`.

    Attributes
    ----------
    counts, per_segment : ndarray of int
        The labelled rows in each class, and in each segment of the table.
    """

    table: Table
    classes: Array
    counts: Array
    per_segment: Array

    @classmethod
    def store(cls, y: Any, files: Files, *, batch: bool = False) -> "Labels":
        """Refuse fewer than two classes, or in a `batch` none, and warn of missing labels."""
        stored = store_targets(y, files, classes=True, missing=True)
        assert stored.classes is not None
        table, (classes,) = stored.table, stored.classes
        if classes.size < (1 if batch else 2):
            found = f"1 class ({classes[0].item()!r})" if classes.size else "only missing labels"
            wanted = "with a label" if batch else "of at least two classes"
            raise InputError(f"y has {found}. Give rows {wanted}.")
        segments = list(zip(range(table.layouts[TARGETS].edges.size - 1)))
        tasks = for_each("count-classes", partial(_count, table, classes.size), segments)
        counts = np.array(tasks.run(lazy=table.lazy))
        if missing := len(y) - counts.sum():
            warn(
                f"{missing:,} of the {len(y):,} rows have no label, and were left out of the fit. "
                "Label them, or select the others by obs_mask."
            )
        return cls(table, classes, counts.sum(axis=0), counts.sum(axis=1))

    @property
    def n_labelled(self) -> int:
        return int(self.counts.sum())

    def sample(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw different labelled rows, and give their numbers and codes in random order."""
        ranks, edges = (
            rng.choice(self.n_labelled, size, False),
            np.append(0, self.per_segment.cumsum()),
        )
        order = np.argsort(ranks)
        shares = np.split(ranks[order], np.searchsorted(ranks[order], edges[1:-1]))
        work = [(at, own - edges[at]) for at, own in enumerate(shares) if own.size]
        found = for_each("draw-rows", partial(_locate, self.table), work).run(lazy=self.table.lazy)
        numbers, codes = (
            np.concatenate(each)[np.argsort(order)] for each in zip(*found, strict=True)
        )
        return numbers, codes
