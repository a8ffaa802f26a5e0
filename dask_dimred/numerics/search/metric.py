"""The metrics, and the form in which rows are stored and compared under each."""

import difflib
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array, Block, dense, result_dtype, spans
from dask_dimred.numerics.search.pairs import ABSOLUTE, CENTRED, GIVEN, PRODUCT, SQUARED
from dask_dimred.numerics.spots import BadValueError, Spot

_ANGULAR = ("cosine", "correlation")
INNER_PRODUCT = "inner_product"
# The rows are themselves distances. Only a graph method takes that, and it searches nothing.
PRECOMPUTED = "precomputed"
OWN = ("euclidean", "manhattan", *_ANGULAR, INNER_PRODUCT)
# pynndescent's, listed here so that a mistake is caught without its slow import.
_OF_DISTRIBUTIONS = ("hellinger", "jensen_shannon", "wasserstein_1d")
_OF_SETS = (
    *("dice", "jaccard", "kulsinski", "matching", "rogerstanimoto"),
    *("russellrao", "sokalmichener", "sokalsneath", "yule"),
)
_IN_FLOAT32 = ("braycurtis", "canberra", *_OF_DISTRIBUTIONS, *_OF_SETS)
_DENSE_ONLY = ("haversine", "spearmanr", "yule", "wasserstein_1d")
FOREIGN = ("chebyshev", "hamming", "haversine", "minkowski", "spearmanr", *_IN_FLOAT32)

_ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}
_BY_POWER = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
_LARGEST = {"float64": 1e150, "float32": float(np.finfo(np.float32).max)}
_LARGEST_WHOLE = 2**53
_RIGHT_ANGLE = math.pi / 2 + 1e-6
_TILE_VALUES = 2**17


@dataclass(frozen=True, eq=False)
class Metric:
    """A metric, fixed for one table of rows.

    Cosine and correlation distances are half the squared Euclidean ones of normalised rows.

    Attributes
    ----------
    sparse : bool
        Whether the prepared rows are.
    stored_as : str
        The type of the prepared rows.
    left_out : ndarray of int
        Columns that are dropped.
    origin : ndarray or None
        Taken off normalised rows, so that float32 keeps the small angles between them.
    """

    name: str = "euclidean"
    p: float = 2.0
    sparse: bool = False
    stored_as: str = "float32"
    left_out: Array = field(default_factory=lambda: np.empty(0, np.int64))
    origin: Array | None = None

    @property
    def precomputed(self) -> bool:
        return self.name == PRECOMPUTED

    @property
    def kind(self) -> int:
        if self.name not in OWN:
            return GIVEN
        if self.name == "correlation" and self.sparse:
            return CENTRED
        return {"manhattan": ABSOLUTE, INNER_PRODUCT: PRODUCT}.get(self.name, SQUARED)

    def reported(self, measured: Array) -> Array:
        """Turn what the kernels measure into distances."""
        if self.name == "euclidean":
            return np.sqrt(measured)
        return measured / 2 if self.name in _ANGULAR else measured

    def as_measured(self, distance: float) -> float:
        """Undo `reported`, rounding up."""
        if self.name == "euclidean":
            return distance * distance * (1 + 1e-15)
        return 2 * distance if self.name in _ANGULAR else distance

    def row_bytes(self, width: int, entries: float) -> int:
        """Give the size of a prepared row, of which a sparse one has `entries`."""
        itemsize = np.dtype(self.stored_as).itemsize
        return math.ceil(8 + (4 + itemsize) * entries) if self.sparse else width * itemsize

    def fitted(self, sample: Block, numbers: Array, left_out: Array) -> "Metric":
        """Complete the metric from some of the table's rows, which have the given `numbers`."""
        metric = replace(self, left_out=left_out)
        if self.name in _ANGULAR and self.stored_as == "float32":
            origin = metric.prepare(sample, numbers).mean(axis=0, dtype=np.float64)
            return replace(metric, origin=origin)
        return metric

    def prepare(self, block: Block, numbers: Sequence[int] | Array | None) -> Block:
        """Bring finite rows into the stored form. `numbers` name them in errors."""
        if self.left_out.size:
            block = block[:, np.setdiff1d(np.arange(block.shape[1]), self.left_out)]
        self._refuse_sizes(block.data if sp.issparse(block) else block)
        if self.sparse:
            block = sp.csr_array(block if sp.issparse(block) else block.astype(np.float64))
        block = block if self.sparse else dense(block)
        self._refuse_rows(block, numbers)
        if self.name in _ANGULAR:
            return self._unit_sparse(block) if self.sparse else self._unit(block)
        dtype = np.dtype(self.stored_as)
        if self.sparse:
            block = block.astype(dtype)
            block.eliminate_zeros()  # the metrics of sets would count a stored zero
            return block
        if self.name in OWN and not np.can_cast(block.dtype, dtype):
            dtype = np.dtype(np.float64)  # queries keep more digits than the table has
        return np.ascontiguousarray(block, dtype)

    def _refuse_sizes(self, values: Array) -> None:
        if values.dtype.itemsize <= 4 or not values.size:
            return
        size = max(float(values.max()), -float(values.min()))
        if size > _LARGEST["float64" if self.name in OWN else self.stored_as]:
            raise InputError("The distances between the rows of X overflow. Scale X down first.")
        if size > _LARGEST_WHOLE and values.dtype.kind in "iu":
            raise InputError(
                "X has whole numbers beyond 2**53, which distances would round. Subtract an offset "
                "first, or convert X to float64 if that rounding does no harm."
            )

    def _refuse_rows(self, block: Block, numbers: Sequence[int] | Array | None) -> None:
        checked = (*_ANGULAR, *_OF_DISTRIBUTIONS, "haversine", "spearmanr")
        if self.name not in checked or not block.shape[0]:
            return
        low, high = (np.ravel(dense(end)) for end in (block.min(axis=1), block.max(axis=1)))
        bad, fault = (low == 0) & (high == 0), "is all zeros"
        if self.name in ("correlation", "spearmanr"):
            bad, fault = low == high, "is constant"
        elif self.name == "haversine":
            bad, fault = np.abs(block[:, 0]) > _RIGHT_ANGLE, "has no latitude in radians first"
        elif self.name in _OF_DISTRIBUTIONS and (low < 0).any():
            bad, fault = low < 0, "has a negative value"
        if bad.any():
            spot = None if numbers is None else Spot(int(numbers[int(bad.argmax())]))
            raise BadValueError(
                f"In X, {spot or 'a row'} {fault}, so it has no {self.name} distance. Drop such "
                "rows, or use another `metric`."
            ).at(spot)

    def _unit(self, block: Array) -> Array:
        result = np.empty(block.shape, self.stored_as)
        for rows in spans(len(block), max(1, _TILE_VALUES // block.shape[1])):
            tile = block[rows].astype(np.float64, order="C")
            if self.name == "correlation":
                tile -= tile.mean(axis=1, keepdims=True)
            tile /= np.abs(tile).max(axis=1, keepdims=True)  # or tiny values would square to 0
            tile /= np.sqrt((tile * tile).sum(axis=1, keepdims=True))
            result[rows] = tile if self.origin is None else tile - self.origin
        return result

    def _unit_sparse(self, block: Block) -> Block:
        """Scale only. Correlation's centring would fill the rows, so the kernels do it."""
        block = block.astype(np.float64)
        (n, width), counts = block.shape, np.diff(block.indptr)
        if n:
            block.data /= np.repeat(np.ravel(dense(abs(block).max(axis=1))), counts)
        row = np.repeat(np.arange(n), counts)
        mean = np.bincount(row, block.data, n) / width * (self.name == "correlation")
        squares = np.bincount(row, (block.data - mean[row]) ** 2, n) + (width - counts) * mean**2
        # Only a row with no gaps can have a mean far beyond its spread, and it has none to fill.
        block.data -= (mean * (counts == width))[row]
        block.data /= np.sqrt(squares)[row]
        return block


def check_is_distance(name: Any, user: str) -> None:
    if isinstance(name, str) and name == INNER_PRODUCT:
        raise InputError(
            f"{user} needs a true distance, and the metric 'inner_product' is none: it can be "
            "negative, and a row need not be nearest to itself. Use metric='cosine', which gives "
            "the same neighbours for rows of unit length, or metric='euclidean'."
        )


def resolve_metric(
    name: Any, p: Any, dtype: np.dtype[Any], width: int, *, sparse: bool, ranks_only: bool = False
) -> Metric:
    """Check a metric against the data that it is for, without reading them.

    It must be a true distance, unless it `ranks_only` the rows.
    """
    known = sorted([*OWN, *FOREIGN, *_ALIASES])
    if not ranks_only:
        check_is_distance(name, "This method")
        known.remove(INNER_PRODUCT)
    if not isinstance(name, str) or name not in known:
        close = difflib.get_close_matches(str(name).lower(), known, n=1)
        hint = f"Did you mean {close[0]!r}? " if close else ""
        raise InputError(f"The metric {name!r:.60} is unknown. {hint}Use {', '.join(known)}.")
    if not isinstance(p, numbers.Real) or not float(p) >= 1:
        raise InputError(f"p is {p!r}. It must be a number from 1.")
    name = _BY_POWER.get(float(p), name) if name == "minkowski" else _ALIASES.get(name, name)
    if sparse and name in _DENSE_ONLY:
        raise InputError(f"The metric {name!r} needs dense rows. Make X dense, or use another.")
    if name == "haversine" and width != 2:
        raise InputError(
            f"X has {width} features, and haversine needs 2: latitude and longitude in radians."
        )
    if sparse:
        single = name in _IN_FLOAT32
    elif name in _ANGULAR:
        single = result_dtype(dtype) is np.float32
    else:
        single = name in _IN_FLOAT32 or (name in OWN and np.can_cast(dtype, np.float32))
    return Metric(name, float(p), sparse, "float32" if single else "float64")
