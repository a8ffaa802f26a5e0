"""The time axis of the samples: a range of it, and each row's month or day of the year."""

import datetime
from typing import Any

import numpy as np

from dask_dimred.engine.data.coordinates import Coordinate, Domain, as_text
from dask_dimred.engine.data.samples import Samples
from dask_dimred.errors import InputError, optional, warn
from dask_dimred.numerics.blocks import Array

# For each climatology: xarray's name for its period, the number of them, and a word for one.
CLIMATOLOGIES = {"monthly": ("month", 12, "month"), "daily": ("dayofyear", 366, "day")}


def _time_axis(domain: Domain | None, option: str) -> Coordinate:
    times = [each for each in (domain.coordinates if domain else ()) if each.is_time]
    found = [each for each in times if len(each.dims) == 1]
    if domain and not found:  # one date for all samples
        dates = [own for own in times if "time" in (own.name, own.attributes.get("standard_name"))]
        found = [each.repeated(domain.dims[0], domain.shape[0]) for each in dates if not each.dims]
    if not found:
        raise InputError(
            f"{option} needs a time coordinate along the samples, and these have none. Choose "
            "sample_dims that include time, and open the variable by its `key` in the dataset."
        )
    return min(found, key=lambda each: (each.name != "time", each.name not in each.dims))


def _dates(domain: Domain | None) -> tuple[Coordinate, Coordinate | None]:
    """Give the times that a climatology goes by, and any others that span several dimensions.

    Forecasts have those: a date for each start and lead.
    """
    times = [each for each in (domain.coordinates if domain else ()) if each.is_time]
    spanning = next((each for each in times if len(each.dims) > 1), None)
    if spanning and all(len(each.dims) > 1 for each in times):
        return spanning, None
    return _time_axis(domain, "climatology"), spanning


def _times(axis: Coordinate) -> Any:
    """Give the position of each time, with the decoded times as the coordinate."""
    xr = optional("xarray", "xarray", "Working with times")
    times = np.ravel(np.asarray(axis.variable().data))
    return xr.DataArray(np.arange(times.size), {"time": times})


def _as_end(end: Any, dtype: np.dtype[Any]) -> Any:
    """Text stands for all of its year, month or day. A date object is an instant."""
    if end is None or dtype.kind not in "MO":
        return end if end is None else float(end)
    if not isinstance(end, np.datetime64 | datetime.date):
        return str(end)
    instant = optional("pandas", "xarray", "Working with times").Timestamp(end)
    return instant if dtype.kind == "M" else instant.isoformat(timespec="seconds")


def within(domain: Domain | None, time_range: Any) -> tuple[str, Array]:
    """Give the time dimension, and which of its places lie in a range, both ends included."""
    if isinstance(time_range, slice):
        time_range = time_range.start, time_range.stop
    if not isinstance(time_range, tuple | list) or len(time_range) != 2:
        raise InputError(f"time_range is {time_range!r}. Give a pair such as ('1991', '2020').")
    axis = _time_axis(domain, "time_range")
    times = _times(axis).sortby("time")
    span = f"The times run from {as_text(times.time.values[0])} to {as_text(times.time.values[-1])}"
    try:
        chosen = times.sel(time=slice(*(_as_end(end, times.time.dtype) for end in time_range)))
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"time_range is {time_range!r}. Give dates such as '1991' or '2020-06-30'. {span}."
        ) from error
    if not chosen.size:
        raise InputError(f"No time lies in time_range={time_range!r}. {span}.")
    return axis.dims[0], np.isin(np.arange(times.size), chosen.values)


def calendar_of(domain: Domain | None) -> str:
    return str(_dates(domain)[0].for_zarr()[1].get("calendar", "standard"))


def periods_of(samples: Samples, climatology: str) -> Array:
    """Give each row's month or day of the year, from 0."""
    axis, spanning = _dates(samples.domain)
    if spanning:
        warn(
            f"The climatology goes by {axis.name!r}, and not by {spanning.name!r}, which runs "
            f"along {list(spanning.dims)}. Drop the coordinate that it should not go by."
        )
    times = _times(axis).time
    if not axis.time_coding or times.isnull().any():
        raise InputError(
            f"`climatology` needs dates, and the coordinate {axis.name!r} lacks some or all. Give "
            "it a value for each sample, and units such as 'days since 1990-01-01'."
        )
    own = getattr(times.dt, CLIMATOLOGIES[climatology][0]).values - 1
    return samples.spread(axis.dims, own.astype(np.int16).reshape(axis.values.shape))
