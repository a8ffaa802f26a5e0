"""Stores as AnnData and xarray write them, with the values that they hold."""

import warnings

import anndata
import numpy as np
import pandas as pd
import scipy.sparse as sp
import xarray as xr
import zarr

LAYOUTS = {"dense": np.asarray, "csr": sp.csr_matrix, "csc": sp.csc_matrix}


def cells(n=90, d=24, *, layout="csr", seed=0, dtype=np.int32):
    """Give counts of three kinds of cell, with a mask on each axis."""
    rng, kind = np.random.default_rng(seed), np.arange(n) % 3
    rates = np.random.default_rng(97).gamma(0.6, 3, (3, d))[kind] * rng.uniform(0.5, 2, (n, 1))
    X = LAYOUTS[layout](rng.poisson(rates).astype(dtype))
    obs = {"kind": pd.Categorical.from_codes(kind, ["B", "NK", "T"]), "good": rng.random(n) < 0.8}
    obs = pd.DataFrame(obs, pd.Index([f"cell-{seed}-{i}" for i in range(n)], object))
    genes = pd.Index([f"gène{j}" for j in range(d)], object)
    return anndata.AnnData(X, obs, pd.DataFrame({"variable": np.arange(d) % 4 > 0}, genes))


def write_cells(data, path, zarr_format=3, *, values_in_chunk=100):
    """Write with anndata, and with chunks so small that rows cross them."""
    with warnings.catch_warnings(action="ignore"):  # on the coming defaults of anndata and Zarr
        root = zarr.open_group(path, mode="w", zarr_format=zarr_format)
        anndata.io.write_elem(root, "/", data)
        if data.X is not None:
            chunks = (values_in_chunk,) if sp.issparse(data.X) else (20, 10)
            anndata.io.write_elem(root, "X", data.X, dataset_kwargs={"chunks": chunks})
        zarr.consolidate_metadata(root.store)
    return path


def read_cells(path):
    with warnings.catch_warnings(action="ignore"):
        return anndata.read_zarr(path)


def logged(data, total=100.0):
    """Give the good cells, normalised over all genes, as logarithms of the variable ones."""
    values = sp.csr_array(data.X).toarray()[data.obs["good"]].astype(float)
    sums = values.sum(axis=1, keepdims=True)
    total = np.median(sums) if total == "median" else total
    return np.log1p(values / sums * total)[:, data.var["variable"]]


def ocean(months=48, *, start="2000-01", seed=0, land=True):
    """Give monthly temperatures: seasons, three patterns and noise, with 9 cells of land."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(96)
    time = pd.date_range(start, periods=months, freq="MS")
    strengths = np.column_stack([np.cos(time.month / 2), rng.normal(size=(months, 3)) * [3, 2, 1]])
    values = np.tensordot(strengths, fixed.normal(size=(4, 6, 8)), 1)
    values += rng.normal(285, 0.1, values.shape)
    values[:, 1:4, 2:5] = np.nan if land else values[:, 1:4, 2:5]
    coordinates = {"time": time, "lat": np.linspace(-75, 50, 6), "lon": np.arange(8) * 45.0}
    return xr.DataArray(values, coordinates, name="sst", attrs={"units": "K"})


def write_field(field, path, chunks=(10, 6, 8), zarr_format=3, **encoding):
    with warnings.catch_warnings(action="ignore"):
        encoding = {"sst": {"chunks": chunks, **encoding}}
        field.to_zarr(path, encoding=encoding, zarr_format=zarr_format, write_empty_chunks=True)
    return path


def two_fields(months=36, *, seed=0):
    """Give the ocean, and pressures on another grid that partly follow it."""
    sst, rng = ocean(months, seed=seed), np.random.default_rng([1, seed])
    values = 1e5 + 300 * (sst.values[:, -1, :5][:, None] - 285 + rng.normal(size=(months, 4, 5)))
    y = "y", np.linspace(-60, 60, 4), {"units": "degrees_north"}
    slp = xr.DataArray(values, {"time": sst.time, "y": y}, ["time", "y", "x"])
    return xr.Dataset({"sst": sst, "slp": slp.assign_attrs(units="Pa")})


def write_fields(fields, path, chunks=None):
    encoding = {name: {"chunks": own} for name, own in zip(fields, chunks or (), strict=False)}
    fields.to_zarr(path, encoding=encoding, consolidated=False, write_empty_chunks=True)
    return path


def sea_cells(field):
    """Give the rows that PCA should see: one for each time, with no column of land."""
    values = field.values.reshape(len(field), -1)
    return values[:, ~np.isnan(values).all(axis=0)]


IMAGE = np.random.default_rng(0).integers(256, size=(5, 22, 14), dtype=np.uint8)


def write_ome(path, zarr_format):
    """Give OME-Zarr 0.4 for Zarr's format 2, and 0.5 for format 3."""
    names = ["full", "half"]
    pyramid = {"axes": [{"name": name} for name in "cyx"], "datasets": [{"path": n} for n in names]}
    attributes = {"multiscales": [pyramid]}
    attributes = {"ome": attributes} if zarr_format == 3 else attributes
    root = zarr.create_group(path, zarr_format=zarr_format, attributes=attributes)
    for name, step in zip(names, (1, 2), strict=True):
        root.create_array(name, data=IMAGE[:, ::step, ::step], chunks=(1, 8, 8))
    root.create_array("labels/bright", data=(IMAGE[0] > 127).astype(np.uint8))
    return path
