"""Samples that are in more than one of the stores that are joined."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dask
import dask.array as da
import numpy as np

from dask_dimred.engine.data.coordinates import Coordinate, Domain
from dask_dimred.errors import InputError, warn
from dask_dimred.numerics.blocks import Array, ranges

_MOST_COMPARED = 10**6


def _share(names: Array, share: float) -> set[str]:
    """Pick by the name alone, so that every store picks the same."""
    limit = share * 2**32
    return {name for name in map(str, names) if zlib.crc32(name.encode()) < limit}


def _shared_names(parts: Sequence[Any]) -> list[str]:
    """List names that several of the parts have. Of over a million, a fair share is compared."""
    share = _MOST_COMPARED / sum(map(len, parts))
    pick = dask.delayed(_share)
    blocks = [[pick(own, share) for own in da.asarray(part).to_delayed()] for part in parts]
    counts = Counter(name for own in dask.compute(*blocks) for name in set().union(*own))
    return sorted(name for name, count in counts.items() if count > 1)


def _first_time(times: Coordinate) -> object:
    try:
        return times.variable().values[0]
    except InputError:
        return f"{times.values[0]} {times.time_coding['units']}"


def report_repeats(whole: Domain, heights: Sequence[int]) -> None:
    """Warn of samples that several stores have, by their times or their names."""
    index, spans = whole.along(whole.dims[0]), ranges([height for height in heights if height])
    if index and index.time_coding:
        times = np.asarray(index.values)
        distinct = np.hstack([np.unique(times[own]) for own in spans])
        values, counts = np.unique(distinct, return_counts=True)
        if (repeated := values[counts > 1]).size:
            warn(
                f"The stores overlap: {repeated.size:,} time(s) are in more than one, from "
                f"{_first_time(replace(index, values=repeated))}, and count as often. Cut them to "
                "separate periods, unless they are members of an ensemble."
            )
    elif index and index.values.dtype.kind == "O":
        names = _shared_names([index.values[own] for own in spans])
        for name in names[:1]:
            warn(
                f"The stores repeat the names of some rows, such as {name!r}. If those are the "
                "same samples, they count twice: keep each in one store. If not, make the names "
                "unique, or tell them apart in the output by its coordinate 'store'."
            )
