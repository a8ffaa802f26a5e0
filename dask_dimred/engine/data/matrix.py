"""One handle for every kind of input that an estimator accepts."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
import zarr

from dask_dimred.engine.data.data_arrays import decoded, flattened, is_labelled
from dask_dimred.engine.data.features import Features, names_of
from dask_dimred.engine.data.readers.decoding import Decoder
from dask_dimred.engine.data.source import Source, source_of
from dask_dimred.engine.data.stored import StoredMatrix, check_matrix
from dask_dimred.engine.data.variables import flattened_dataset, is_dataset
from dask_dimred.errors import InputError
from dask_dimred.numerics.bitmask import BitMask
from dask_dimred.numerics.blocks import Array, Block, as_block
from dask_dimred.private_names import meta_of
from dask_dimred.storage.scratch import Files, MemoryFiles, Scratch, new_files


@dataclass(eq=False)
class Matrix:
    """The input of one `fit` or `transform`, and what has been spent on it so far.

    Attributes
    ----------
    data : StoredMatrix, dask array, NumPy array or CSR array
    sparse_matrix : bool
        Whether it came as SciPy's older matrix class, in which sparse results then go back.
    row_chunks : tuple or None
        Those of the dask array that was given, with which a lazy result lines up.
    passes : int
        How often the data have been read.
    targets : array or None
        The `y` of a supervised fit.
    copies : dict
        Copies in scratch storage, by the direction in which they are cut.
    present : BitMask or None
        Which rows of the input these are, once a fit has left out its missing samples.
    """

    data: Any
    source: Source
    sparse_matrix: bool = False
    row_chunks: tuple[int, ...] | None = None
    passes: int = 0
    targets: Any = None
    copies: dict[str, Any] = field(default_factory=dict)
    present: BitMask | None = None

    @property
    def n_rows(self) -> int | None:
        """The number of rows; None until they are counted, as after `X[mask]`."""
        return None if math.isnan(self.data.shape[0]) else int(self.data.shape[0])

    @property
    def n_features(self) -> int:
        return int(self.data.shape[1])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    @property
    def lazy(self) -> bool:
        return isinstance(self.data, StoredMatrix | da.Array)

    @property
    def sparse(self) -> bool:
        if isinstance(self.data, StoredMatrix):
            return self.data.sparse
        return bool(sp.issparse(meta_of(self.data)))

    @property
    def value_bytes(self) -> float:
        """The bytes for each row and column: fewer than a value's own in a sparse store."""
        if isinstance(self.data, StoredMatrix) and self.sparse:
            return self.data.nbytes / math.prod(self.data.shape)
        return self.dtype.itemsize

    @property
    def features(self) -> Features:
        """What the columns are, after any steps."""
        recipe = self.source.recipe
        if recipe and not recipe.steps:
            return recipe.features
        whole = recipe and recipe.var_mask is None
        grid = recipe.features.domain if recipe and whole else None
        return Features(self.n_features, self.source.names, grid)

    @property
    def weights(self) -> Array | None:
        """What each column has been multiplied by, if that is on record."""
        return self.source.recipe.feature_weights if self.source.recipe else self.source.weights

    @property
    def gaps(self) -> bool:
        """Whether a row that is NaN throughout is a missing sample."""
        return self.source.samples.gaps and not self.sparse

    @cached_property
    def scratch(self) -> Scratch:
        """A scratch folder, made on first use."""
        return Scratch()

    @cached_property
    def working(self) -> Files:
        """The files that last until the end of the fit."""
        return self.scratch if self.lazy else MemoryFiles()

    @cached_property
    def kept(self) -> Files:
        """The files of results that outlive the fit, made on first use."""
        return new_files(lazy=self.lazy)

    def as_array(self) -> Any:
        """Give the data as an array. That of a store has a task for each stored chunk."""
        if not isinstance(self.data, StoredMatrix):
            return self.data
        chunks = self.data.finest
        return self.data.to_dask((chunks.heights, chunks.widths))

    def widened(self) -> "Matrix":
        """Give the same rows in float64."""
        data = self.as_array().astype(np.float64)
        return replace(self, data=data, source=replace(self.source, stored=None))

    def with_data(self, data: Any, **changes: Any) -> "Matrix":
        """Give a handle on other values, with some changes to the description."""
        stored = data if isinstance(data, StoredMatrix) else None
        source = replace(self.source, stored=stored, **changes)
        row_chunks = self.row_chunks if data.shape[0] == self.data.shape[0] else None
        return Matrix(data, source, self.sparse_matrix, row_chunks, self.passes, self.targets)

    def marking(self, missing_values: Sequence[float] | None) -> "Matrix":
        """Give a handle on raw rows, in which these stored values are NaN."""
        if missing_values is None or (self.sparse and not missing_values):
            return self
        if self.sparse:
            raise InputError("missing_values is for dense data, and X is sparse. Drop it.")
        if isinstance(self.data, StoredMatrix):
            data = self.data.marking(missing_values)
        else:
            decoder = self.source.decoder
            decoder = Decoder.plain("X", self.dtype) if decoder is None else decoder
            data = decoded(self.data, replace(decoder, given=self.dtype).marking(missing_values))
        gaps = self.source.samples.gaps or bool(missing_values)
        return self.with_data(data, samples=replace(self.source.samples, gaps=gaps))

    def without_gaps(self) -> "Matrix":
        """Give a handle for work that has no way to answer a missing sample."""
        return self.with_data(self.data, samples=replace(self.source.samples, gaps=False))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        """Remove the scratch files of a finished fit, and after a failure its results too."""
        for name in ("scratch", "kept") if failure else ("scratch",):
            if name in vars(self):
                vars(self)[name].close()


def as_matrix(
    X: Any,
    sample_dims: Sequence[str | int] | None = None,
    missing_values: Sequence[float] | None = None,
) -> Matrix:
    """Check what can be checked of an input without reading it, and wrap it.

    The other arguments are for a DataArray or a Dataset, and mean what they do in `open_matrix`.
    """
    if isinstance(X, str | os.PathLike | zarr.Group):
        raise InputError(f"X is a {type(X).__name__}, not an array. Open a store with open_matrix.")
    if hasattr(X, "obs_names"):
        raise InputError(
            "X is an AnnData. Save it, and give its .h5ad file or store to open_matrix. Its .X "
            "or a layer serves too, but has no gene names and gets none of a model's preprocessing."
        )
    if isinstance(X, zarr.Array):
        source = Source.of_zarr(X)
        return Matrix(source.stored, source)
    if is_labelled(X) or is_dataset(X):
        flatten = flattened_dataset if is_dataset(X) else flattened
        values, source = flatten(X, sample_dims, missing_values)
        plain = as_matrix(values)
        return replace(
            plain, source=replace(source, stored=plain.source.stored, inputs=plain.source.inputs)
        )
    names = names_of(X)
    if hasattr(X, "to_dask_array"):
        # Columns of different numeric types would otherwise meet as Python objects.
        kinds = {dtype.kind for dtype in np.ravel(X.dtypes)}
        array = X.to_dask_array()
        X = (
            X.astype(float).to_dask_array()
            if array.dtype == object and kinds <= {*"biuf"}
            else array
        )
    elif hasattr(X, "dims") and dask.is_dask_collection(X):
        X = getattr(X, "data", X)
    if not dask.is_dask_collection(X):
        return Matrix(_in_memory(X), Source(names=names), isinstance(X, sp.spmatrix))
    _check_lazy(X)
    source = source_of(X)
    if names is not None:
        source = replace(source, names=names)
    return Matrix(source.stored or X, source, isinstance(meta_of(X), sp.spmatrix), X.chunks[0])


def _check_lazy(X: Any) -> None:
    if not isinstance(X, da.Array):
        raise InputError(f"X is a lazy {type(X).__name__}. Pass a 2-D dask array.")
    check_matrix("X", X.shape, X.dtype)
    if X.ndim > 2:
        raise InputError(f"X is {X.ndim}-D. Make it 2-D, as with X.reshape(len(X), -1).")
    if math.isnan(X.shape[1]):
        raise InputError("X has an unknown number of columns. Call X.compute_chunk_sizes() first.")
    if not isinstance(meta_of(X), np.ndarray) and not sp.issparse(meta_of(X)):
        raise InputError(
            f"The blocks of X are of type {type(meta_of(X)).__name__}. Convert them to NumPy or "
            "SciPy sparse with X.map_blocks."
        )


def _in_memory(X: Any) -> Block:
    # Imported here because workers load this module, and need not pay for scikit-learn.
    from sklearn.utils import check_array

    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        X = as_block(X)  # `check_array` would drop a mask
    try:
        with np.printoptions(threshold=10):  # its message for a single row prints that row
            return as_block(
                check_array(X, accept_sparse="csr", ensure_all_finite=False, input_name="X")
            )
    except ValueError as error:
        column = getattr(X, "dtype", None) == np.dtype(object) and getattr(X, "ndim", 0) == 1
        if column and np.ndim(next(iter(X), 0)) == 1:
            raise InputError(
                "X is a column with a vector in each entry. Make it a 2-D array with np.stack(X)."
            ) from error
        raise InputError(str(error)) from error
