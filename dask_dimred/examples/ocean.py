"""Forty years of simulated monthly sea temperatures in a rough Pacific, as an xarray store."""

import warnings
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

from dask_dimred.errors import optional
from dask_dimred.numerics.blocks import Array

_MONTHS = np.arange("1981-01", "2021-01", dtype="datetime64[M]")
_LAT, _LON = np.arange(-50.0, 61, 2.5), np.arange(120.0, 291, 2.5)


def _patch(north: float, east: float, height: float, width: float) -> Array:
    return np.exp(-(((_LAT[:, None] - north) / height) ** 2) - ((_LON - east) / width) ** 2)


def _patterns() -> list[tuple[Array, float]]:
    """Give each pattern in kelvin, with the correlation of its strength from month to month."""
    equatorial = _patch(0, 235, 11, 48) - 0.4 * _patch(-5, 150, 22, 22)  # like El Niño
    northern = _patch(38, 180, 11, 32) - 0.5 * _patch(48, 225, 12, 14)
    southern = _patch(-35, 220, 10, 32)
    return [(1.2 * equatorial, 0.9), (1.0 * northern, 0.8), (0.7 * southern, 0.7)]


def _temperatures(rng: np.random.Generator) -> Array:
    latitude, month = _LAT[:, None], np.arange(len(_MONTHS))[:, None, None]
    seasons = -latitude / 15 * np.cos(2 * np.pi * (month - 1) / 12)  # the north's low is February
    weather = gaussian_filter(rng.normal(0, 1.6, (len(_MONTHS), len(_LAT), len(_LON))), (0, 2, 2))
    sst = 302 - latitude**2 / 170 + seasons + weather
    for pattern, memory in _patterns():
        strength = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=len(_MONTHS)))
        sst += strength[:, None, None] * pattern
    land = _patch(-25, 132, 13, 20) + _patch(48, 275, 26, 38) + _patch(-15, 295, 28, 16) > 0.4
    return np.where(land, np.nan, sst).astype(np.float32)


def write(path: Path, seed: int) -> None:
    xr = optional("xarray", "xarray", "The example 'ocean'")
    about = {"long_name": "sea surface temperature", "units": "K"}
    ocean = xr.Dataset(
        {"sst": (("time", "lat", "lon"), _temperatures(np.random.default_rng(seed)), about)},
        {
            "time": _MONTHS.astype("datetime64[ns]"),
            "lat": ("lat", _LAT, {"units": "degrees_north"}),
            "lon": ("lon", _LON, {"units": "degrees_east"}),
        },
        {"source": f"Simulated by dask_dimred.make_example, with seed {seed}"},
    )
    decades = {"sst": {"chunks": (120, len(_LAT), len(_LON))}}
    with warnings.catch_warnings(action="ignore"):  # that Zarr 3 has yet to specify consolidation
        ocean.to_zarr(path, encoding=decades)
