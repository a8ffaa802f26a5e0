"""Small files, written by the libraries that their users have."""

import warnings

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp
import xarray as xr

with warnings.catch_warnings():  # its wheels may be built for another release of NumPy
    warnings.simplefilter("ignore", RuntimeWarning)
    import netCDF4  # noqa: F401

N_CELLS, N_GENES = 300, 40


def cells(seed=0, n_genes=N_GENES):
    """Counts with a layer, an embedding, and a column of each kind."""
    rng = np.random.default_rng(seed)
    counts = rng.poisson(0.6, (N_CELLS, n_genes)).astype("float32")
    obs = pd.DataFrame(index=[f"célula-{seed}-{at}" for at in range(N_CELLS)])
    obs["kind"] = pd.Categorical(rng.choice(["B", "T", None], N_CELLS))
    obs["age"] = pd.array(rng.choice([1, 2, None], N_CELLS), "Int64")
    obs["good"] = rng.random(N_CELLS) < 0.8
    var = pd.DataFrame({"wanted": np.arange(n_genes) % 3 > 0}, [f"g{at}" for at in range(n_genes)])
    data = ad.AnnData(sp.csr_matrix(counts), obs, var, layers={"twice": 2 * counts})
    data.obsm["X_old"] = rng.normal(size=(N_CELLS, 5))
    data.obsm["table"] = pd.DataFrame({"only": rng.normal(size=N_CELLS)}, obs.index)
    return data


def field(year=2000, n_months=24):
    """Two variables along time, with land, and slices whose bytes are no multiple of 4."""
    values = np.random.default_rng(year).normal(15, 5, (2, n_months, 5, 7))
    values[:, :, 1, 2] = np.nan
    dims = ("time", "lat", "lon")
    time = pd.date_range(f"{year}-01-01", periods=n_months, freq="MS")
    coordinates = {"time": time, "lat": np.linspace(-60, 60, 5), "lon": np.arange(7.0)}
    variables = {"sst": (dims, values[0], {"units": "degC"}), "wind": (dims, values[1])}
    return xr.Dataset(variables, coordinates)
