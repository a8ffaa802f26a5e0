"""Points as a histogram, in forms that merge."""

from collections import Counter
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from dask_dimred.numerics.blocks import Array

# Beyond this many, the labels that are seen least are forgotten.
_MOST_COUNTED = 1000


def _label(value: Any) -> Any:
    """Give text or a number, and None for any way to say that there is neither."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str | Real | np.bool_) and value == value else None


def _plain(marks: Array) -> Array:
    if np.ma.is_masked(marks):
        blank = np.array(np.nan if marks.dtype.kind == "f" else None)
        marks = np.where(np.ma.getmaskarray(marks), blank, np.ma.getdata(marks))
    return np.frompyfunc(_label, 1, 1)(marks) if marks.dtype.kind in "OS" else np.asarray(marks)


def _drawn(points: Array, marks: Array | None) -> tuple[Array, Array | None]:
    finite = np.isfinite(points).all(axis=1)
    return points[finite].astype(np.float64), None if marks is None else _plain(marks[finite])


def _commonest(counts: Counter[Any]) -> Counter[Any]:
    return Counter(dict(counts.most_common(_MOST_COUNTED)))


@dataclass(frozen=True)
class Reach:
    """The count and the bounds of the points, and how often each label marks one."""

    count: int
    low: Array
    high: Array
    labels: Counter[Any]

    @classmethod
    def of(cls, points: Array, marks: Array | None = None) -> "Reach":
        points, marks = _drawn(points, marks)
        labels: Counter[Any] = Counter()
        if marks is not None and marks.dtype.kind in "OTU":
            labels = Counter(each for each in marks.tolist() if each is not None)
        elif marks is not None and marks.dtype.kind != "f":
            values, counts = np.unique(marks, return_counts=True)
            labels = Counter(dict(zip(values.tolist(), counts.tolist(), strict=True)))
        bounds = points.min(axis=0, initial=np.inf), points.max(axis=0, initial=-np.inf)
        return cls(len(points), *bounds, _commonest(labels))

    def merge(self, other: "Reach") -> "Reach":
        bounds = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Reach(self.count + other.count, *bounds, _commonest(self.labels + other.labels))


@dataclass(frozen=True)
class Raster:
    """A grid of square cells. `colours` has a row for each of the `labels`, and one for others."""

    low: Array
    high: Array
    bins: int
    labels: tuple[Any, ...] = ()
    colours: Array | None = None

    def _amounts(self, marks: Array | None) -> list[Array]:
        if marks is None:
            return []
        if self.colours is None:
            known = np.isfinite(marks := marks.astype(np.float64))
            return [known, np.where(known, marks, 0)]
        codes = np.full(len(marks), len(self.labels))
        for code, label in enumerate(self.labels):
            codes[marks == label] = code
        return list(self.colours[codes].T)

    def sums(self, points: Array, marks: Array | None = None) -> Array:
        """Give planes: the count, then summed colours or else the count and sum of the values."""
        points, marks = _drawn(points, marks)
        cells = ((points - self.low) / (self.high - self.low) * self.bins).astype(np.int64)
        across, up = cells.clip(0, self.bins - 1).T
        flat, size = up * self.bins + across, self.bins**2
        planes = [np.bincount(flat, each, size) for each in (None, *self._amounts(marks))]
        return np.array(planes, np.float64).reshape(-1, self.bins, self.bins)
