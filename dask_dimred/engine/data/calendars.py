"""Times in the forms that xarray does not decode, brought into one that it does."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from dask_dimred.errors import optional
from dask_dimred.numerics.blocks import Array, result_dtype

_LONG_UNITS = re.compile(r"\s*(?P<unit>month|year)s?\s+since\s+(?P<origin>.+)", re.IGNORECASE)
_NEAR = 1e-3
_CALENDARS = {"360": "360_day", "365": "365_day", "366": "366_day"}
_UNITS = {"D": "days", "h": "hours", "m": "minutes", "s": "seconds"}
_UNITS |= {"ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def as_numbers(values: Any) -> tuple[Any, dict[str, str]]:
    """Give NumPy's dates or durations as whole numbers, and the attributes that CF has for them."""
    kind, unit = values.dtype.kind, np.datetime_data(values.dtype)[0]
    unit = unit if unit in _UNITS else "D" if unit in "YMW" else "ns"
    numbers = values.astype(f"{kind}8[{unit}]").astype(np.int64)
    if kind == "m":
        return numbers, {"units": _UNITS[unit], "dtype": "timedelta64[ns]"}
    return numbers, {"units": f"{_UNITS[unit]} since 1970-01-01", "calendar": "proleptic_gregorian"}


def counts_months(attributes: Mapping[str, Any]) -> bool:
    return _LONG_UNITS.match(str(attributes.get("units"))) is not None


def in_days(values: Array, attributes: Mapping[str, Any]) -> tuple[Array, dict[str, str]]:
    """Give calendar months or years since a date as days since then, and the new attributes.

    CF's month is a twelfth of the tropical year, but whoever writes a monthly file means the
    calendar's. A fraction is one of the month that it falls in.
    """
    cftime = optional("cftime", "xarray", "A time in months or years")
    found = _LONG_UNITS.match(attributes["units"])
    assert found is not None
    date, _, clock = found["origin"].strip().partition(" ")
    date += "-01" * (2 - date.count("-"))
    usual = "proleptic_gregorian" if date.startswith(("0000-", "0-")) else "standard"
    calendar = str(attributes.get("calendar", usual)).lower()
    units, calendar = f"days since {date} {clock}".strip(), _CALENDARS.get(calendar, calendar)
    origin = cftime.num2date(0, units, calendar)

    def days_to(months: int) -> float:
        years, month = divmod(origin.month - 1 + months, 12)
        first = origin.replace(year=origin.year + years, month=month + 1, day=1)
        date = first.replace(day=min(origin.day, first.daysinmonth))
        return float(cftime.date2num(date, units, calendar))

    months = values.astype(float) * (12 if found["unit"].lower() == "year" else 1)
    # A twelfth of a year is rounded where it is stored, and must not fall into the month before.
    slack = _NEAR + 2 * np.finfo(result_dtype(values.dtype)).eps * np.abs(months)
    months = np.where(np.abs(months - np.rint(months)) < slack, np.rint(months), months)
    whole = np.unique(np.floor(months[np.isfinite(months)]))
    knots = np.union1d(whole, whole + 1)
    days = np.interp(months, knots, [days_to(int(each)) for each in knots])
    return np.asarray(days), {"units": units, "calendar": calendar}
