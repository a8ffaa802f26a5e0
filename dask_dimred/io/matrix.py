"""Opening stored data as a matrix."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from dask_dimred import parameters
from dask_dimred.engine.compute.grid import usual_block_bytes
from dask_dimred.engine.data.data_arrays import SampleDims, is_labelled
from dask_dimred.engine.data.features import Features
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.engine.data.preprocessing import times
from dask_dimred.engine.data.preprocessing.recipe import LOGGED, MEDIAN, Preprocessing
from dask_dimred.engine.data.readers.markers import as_missing_values
from dask_dimred.engine.data.source import PREPARED, WEIGHTED, describe
from dask_dimred.engine.data.stored import StoredMatrix
from dask_dimred.engine.data.subsets import samples_along, select_rows
from dask_dimred.engine.data.variables import checked_keys, is_dataset, variables_of
from dask_dimred.engine.fit.preprocessing import prepare
from dask_dimred.errors import InputError, warn
from dask_dimred.io import operands
from dask_dimred.io.ids import check_present, named_by, with_ids
from dask_dimred.io.inputs import Input, Opened, open_one, open_roots
from dask_dimred.io.joining import JOINS, join_sources, report_repeats
from dask_dimred.io.locations import StorageOptions
from dask_dimred.io.parquet.store import ParquetStore
from dask_dimred.io.variables import for_features, looked_up, side_by_side
from dask_dimred.numerics.bitmask import BitMask
from dask_dimred.numerics.blocks import ranges


def as_dask(matrix: Matrix) -> da.Array:
    """Give the array that users hold, from which `as_matrix` gets the same matrix back."""
    data = matrix.data
    if isinstance(data, StoredMatrix):
        blocks = data.chunk_edges(patches=False)[0].grown("any", usual_block_bytes(data.nbytes))
        label = PREPARED if matrix.source.prepared else "read-zarr"
        label = label if matrix.weights is None else WEIGHTED
        data = data.to_dask((blocks.heights, blocks.widths), label)
    elif not matrix.lazy:
        data = da.from_array(data, ("auto", -1), name=False)
    return describe(data, matrix.source)


def open_stored(
    store: Any,
    key: str | Sequence[str] | None,
    sample_dims: str | int | SampleDims,
    level: int | None,
    storage_options: StorageOptions,
    missing_values: Any = None,
    *,
    ids: str | None = None,
    join: str = "exact",
    onto: Features | None = None,
) -> tuple[Matrix, list[Opened]]:
    """Open all rows as they are stored, and give each store's part. `onto` overrides `join`."""
    parameters.check_choice("join", join, JOINS)
    markers = as_missing_values(missing_values)
    dims = [sample_dims] if isinstance(sample_dims, str | numbers.Integral) else sample_dims
    chosen = None if dims is None else list(dims)  # type: ignore[arg-type]
    parts: list[Opened]
    if is_labelled(store):
        if key is not None or level is not None:
            raise InputError(
                "`key` and `level` choose an array in a store. A DataArray takes neither."
            )
        matrix, parts = as_matrix(store, chosen, markers), []
    elif is_dataset(store):
        if level is not None:
            raise InputError("`level` chooses an array in an OME-Zarr store. A Dataset has none.")
        matrix, parts = as_matrix(variables_of(store, key, chosen), chosen, markers), []
    else:
        roots = open_roots(store, storage_options)
        keys = () if key is None or isinstance(key, str) else checked_keys(key)
        if keys and not all(isinstance(own, ParquetStore) for own, _ in roots):  # it reads several
            alike = chosen, level, storage_options, markers
            each = {at: open_stored(store, at, *alike, ids=ids, join=join) for at in keys}
            return side_by_side(each)
        parts = [open_one(*root, key, chosen, level) for root in roots]
        parts, ids = with_ids(parts, ids)
        source = join_sources([part.source for part in parts], onto or join)
        matrix = Matrix(source.stored, source).marking(markers)
    if ids is not None:
        matrix = replace(matrix, source=named_by(matrix.source, ids))
        if is_labelled(store) or is_dataset(store):  # those of a store are checked as they are read
            check_present(f"The coordinate {ids!r}", store[ids].isnull().data)
    assert matrix.source.recipe is not None
    recipe = replace(matrix.source.recipe, missing_values=markers)
    return replace(matrix, source=replace(matrix.source, recipe=recipe)), parts


def with_rows(matrix: Matrix, parts: Sequence[Opened], obs_mask: Any, time_range: Any) -> Matrix:
    """Select rows, of a matrix that has them all, and report those that several stores have."""
    samples, stored = matrix.source.samples, matrix.source.samples.stored
    if stored is None:
        return matrix
    domain, heights = stored.domain, stored.heights
    if obs_mask is not None or time_range is not None:
        dim, wanted = domain.dims[0], np.ones(domain.shape[0], bool)
        if time_range is not None:
            dim, wanted = times.within(domain, time_range)
        mask: Any = True if obs_mask is None else operands.row_mask(stored, parts, obs_mask)
        kept = BitMask.of(domain.spread([dim], wanted) & mask)
        if not kept.count:
            raise InputError("No sample is in both obs_mask and time_range. Check them.")
        if len(domain.dims) == 1:
            wanted = kept.mask()
        elif obs_mask is not None:
            samples = replace(samples, filled=BitMask.of(mask))
        if dim == domain.dims[0]:
            heights = [int(wanted[own].sum()) for own in ranges(heights)]
        samples = replace(samples_along(samples, dim, wanted)[0], kept=kept)
        matrix = matrix.with_data(select_rows(matrix.data, kept), samples=samples)
    if samples.domain and len(heights) > 1:
        report_repeats(samples.domain, heights)
    return matrix


def for_a_model(matrix: Matrix, absent_features: str, own_climatology: bool) -> Matrix:
    """Note the options that take effect when a fitted model meets these rows."""
    parameters.check_choice("absent_features", absent_features, ("raise", "zero", "mean"))
    parameters.check_flag("own_climatology", own_climatology)
    given = {"absent_features": absent_features, "own_climatology": bool(own_climatology)}
    return replace(matrix, source=replace(matrix.source, **given))  # type: ignore[arg-type]


def recipe_for(
    matrix: Matrix,
    parts: Sequence[Opened],
    *,
    normalize_total: Any,
    log1p: bool,
    var_mask: Any,
    weights: Any,
    climatology: str | None,
    missing: str,
    highly_variable: int | None = None,
    normalize: str | None = None,
    variable_scale: str | None = None,
) -> Preprocessing:
    """Check the options, and look up the mask and the weights."""
    total = normalize_total
    is_number = isinstance(total, numbers.Real) and not isinstance(total, bool)
    positive = is_number and 0 < total < math.inf
    if not (positive or total is None or (isinstance(total, str) and total == MEDIAN)):
        raise InputError(f"normalize_total is {total!r}. Give a total such as 10000, or 'median'.")
    parameters.check_flag("log1p", log1p)
    parameters.check_choice("missing", missing, ("raise", "drop", "fill"))
    parameters.check_choice("variable_scale", variable_scale or "none", ("none", "total_variance"))
    if climatology is not None:
        parameters.check_choice("climatology", climatology, list(times.CLIMATOLOGIES))
    if normalize is not None:
        parameters.check_choice("normalize", normalize, ("l2",))
    if highly_variable is not None:
        parameters.check_count("highly_variable", highly_variable)
        if total and not log1p:
            raise InputError("highly_variable comes after log1p, as in scanpy. Add log1p.")
    recipe = matrix.source.recipe
    assert recipe is not None
    if (total or log1p) and recipe.features.logged:
        warn(f"{LOGGED}, or leave out normalize_total and log1p.")
    features = recipe.features
    return replace(
        recipe,
        normalize_total=float(total) if positive else total,
        log1p=bool(log1p),
        var_mask=for_features("var_mask", operands.column_mask, features, parts, var_mask),
        weights=for_features("weights", operands.column_weights, features, parts, weights),
        climatology=climatology,
        missing=missing,
        highly_variable=highly_variable and int(highly_variable),
        normalize=normalize,
        variable_scale=None if variable_scale == "none" else variable_scale,
    )


def open_matrix(
    store: Input | Sequence[Input] | Any,
    key: str | Sequence[str] | None = None,
    *,
    sample_dims: str | int | SampleDims = None,
    level: int | None = None,
    ids: str | None = None,
    join: str = "exact",
    missing_values: float | Sequence[float] | None = None,
    obs_mask: Any = None,
    time_range: tuple[Any, Any] | None = None,
    normalize_total: float | str | None = None,
    log1p: bool = False,
    var_mask: Any = None,
    highly_variable: int | None = None,
    climatology: str | None = None,
    missing: str = "raise",
    weights: Any = None,
    variable_scale: str = "none",
    normalize: str | None = None,
    absent_features: str = "raise",
    own_climatology: bool = False,
    storage_options: StorageOptions = None,
) -> da.Array:
    """Open a plain, AnnData, xarray or OME store as a lazy matrix with one row for each sample.

    The steps from `obs_mask` to `normalize` run in that order, on each block as it is read. A model
    fitted on the result keeps those from `normalize_total` on, and applies them to new data.

    Opening reads metadata, feature names and masks. `highly_variable` takes one pass now, and so do
    `climatology` and `missing`. So does `normalize_total` for the median, unless the genes are
    chosen too. Where the stored chunks cut the rows, `normalize_total` and `normalize` take one.

    Parameters
    ----------
    store : path, URL, Zarr store, group or array; a list of these; a DataArray or a Dataset
        A folder or a zip, in Zarr format 2 or 3, an .h5ad, netCDF, .npy or Parquet file, or a
        folder of Parquet files. Several are joined along the samples, as are the sorted matches of
        a path with `*`.
    key : str or list of str, optional
        The array's path in the store, such as "layers/counts" or "sst". By default AnnData's X, an
        OME image, or the only numeric array of two or more dimensions. Several variables with the
        same samples lie side by side as features, as do by default all fields of a Dataset.
        For Parquet it is a column of vectors, by default the only one, or a list of columns.
    sample_dims : name or position of a dimension, or a list of them, optional
        By default the first. The other dimensions are flattened into the features.
    level : int, optional
        The level of an OME-Zarr image, from 0, which is the finest and the default.
    ids : str, optional
        The column that names the rows: one of Parquet or `obs`, a coordinate, or a key in the
        store. It is read block by block, and goes to every output, which keeps it when opened.
    join : {"exact", "inner", "outer"}, default="exact"
        The features of several stores, which match by name in any order: the same ones, those that
        all have, or all of them, with zeros where a store lacks one.
    missing_values : number or list of numbers, optional
        Stored values that mean missing, beside those that the array's attributes mark. `()` says
        that there are none, which silences the warnings about values that might be markers. A
        model keeps this too.
    obs_mask : str or array of bool, optional
        The rows to keep: a column of `obs`, a key in the store, or the values. With several sample
        dimensions it is an image, and results are NaN outside it.
    time_range : (start, stop), optional
        The times to keep, both included, as in ("1991", "2020-06"). Either may be None. As in
        xarray, text stands for all of its year, month or day, and a `datetime64` for an instant.
    normalize_total : float or "median", optional
        Scale each row so that its sum over all features is this, or the median sum.
    log1p : bool, default=False
    var_mask : str or array of bool, optional
        The features to keep: a column of `var`, a key in the store, the values, or a region such as
        "lat=-20/20,lon=120/280". Its ends are included, and its longitudes run eastward.
    highly_variable : int, optional
        Keep this many genes: those of scanpy's `pp.highly_variable_genes(n_top_genes=...)`, with
        any that tie with the last. It needs `log1p`, or stored natural logarithms.
    climatology : {"monthly", "daily"}, optional
        Subtract each feature's mean for the month, or for the day of the year.
    missing : {"raise", "drop", "fill"}, default="raise"
        What becomes of a feature that is NaN in only some samples: an error, a column that is left
        out, or its mean in the gaps.
    weights : "coslat", str, array or DataArray, optional
        Multiply each feature: by the square root of the cosine of its latitude, by the array with
        this key, or by the values, which may be broadcast. For several variables this and
        `var_mask` hold for each, or are a dict by their names.
    variable_scale : {"none", "total_variance"}, default="none"
        Divide each variable by the root of the summed variance of its features, after the steps
        above, so that all have an equal say. That takes one pass now.
    normalize : {"l2"}, optional
        Give each row a length of 1. A row of zeros stays so.
    absent_features : {"raise", "zero", "mean"}, default="raise"
        What a fitted model sees of a feature that it uses and these data lack, by name or as NaN
        in every sample: an error, zero, or its training mean. A warning counts them. Looking for
        NaN takes a pass in `transform`.
    own_climatology : bool, default=False
        Have a model that was fitted with `climatology` subtract the means of these data, and not
        its own. That takes a pass in `transform`.
    storage_options : dict, optional
        Passed to fsspec for a URL.

    Returns
    -------
    dask array of shape (n_samples, n_features)
        With CSR blocks for a sparse matrix. Packed values are decoded, and missing ones are NaN.

    Examples
    --------
    >>> import numpy as np, zarr
    >>> store = zarr.storage.MemoryStore()
    >>> _ = zarr.create_array(store, name="frames", data=np.ones((100, 8, 8), "uint8"))
    >>> open_matrix(store).shape
    (100, 64)
    >>> open_matrix(store, sample_dims=[1, 2]).shape
    (64, 100)
    """
    if is_dataset(store):
        obs_mask, var_mask, weights = (
            looked_up(store, own) for own in (obs_mask, var_mask, weights)
        )
    matrix, parts = open_stored(
        store, key, sample_dims, level, storage_options, missing_values, ids=ids, join=join
    )
    matrix = for_a_model(matrix, absent_features, own_climatology)
    recipe = recipe_for(
        matrix,
        parts,
        normalize_total=normalize_total,
        log1p=log1p,
        var_mask=var_mask,
        weights=weights,
        climatology=climatology,
        missing=missing,
        highly_variable=highly_variable,
        normalize=normalize,
        variable_scale=variable_scale,
    )
    matrix = with_rows(matrix, parts, obs_mask, time_range)
    return as_dask(prepare(matrix if matrix.lazy else as_matrix(as_dask(matrix)), recipe))
