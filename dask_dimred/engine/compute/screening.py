"""Counting rows and refusing NaN, inside the passes that read the data anyway.

A column that is NaN in every row is left out. No single block can tell that, so each blanks
the columns that are all NaN within it, and the blocks' lists are compared at the end.
"""

from dataclasses import dataclass, field

import numpy as np

from dask_dimred.engine.compute.block_sources import Region
from dask_dimred.errors import InputError
from dask_dimred.numerics import missing
from dask_dimred.numerics.blocks import Array, Block
from dask_dimred.numerics.boxes import numbers
from dask_dimred.numerics.missing import Fault
from dask_dimred.numerics.spots import BadValueError, Spot

FILL = (
    "Open X with missing='drop' or missing='fill', and fit on that, to leave out such features or "
    "to fill their gaps."
)
_IN_TRAINING = (
    "Fill in or drop such values first; only a column that is NaN in every training row is left "
    f"out by itself. {FILL}"
)
_IN_NEW_ROWS = (
    "The model uses that feature. If X lacks it throughout, as under another land mask, open it "
    "with absent_features='mean'. If it has gaps, fill them first, or fit the model again with "
    "missing='fill'."
)


class MissingValueError(BadValueError):
    """X has NaN in some rows of a column."""


def _refusal(spot: Spot, value: float, where: str = "", advice: str = _IN_TRAINING) -> InputError:
    if not np.isnan(value):
        return BadValueError(
            f"X has an infinity at {where}{spot}. Correct such values, or drop their rows."
        ).at(spot)
    return MissingValueError(f"X has NaN at {where}{spot}. {advice}").at(spot)


def _located(fault: Fault, region: Region, advice: str = _IN_TRAINING) -> InputError:
    column = int(numbers(region.columns)[fault.column])
    if region.rows:
        return _refusal(Spot(region.rows.start + fault.row, column), fault.value, advice=advice)
    where = f"row {fault.row} of row block {region.band}, "
    return _refusal(Spot(column=column), fault.value, where, advice)


@dataclass(frozen=True)
class Survey:
    """What some blocks have shown.

    Attributes
    ----------
    heights : dict
        The rows in each band.
    blanked : dict
        For each stripe, the first band with each list of all-NaN columns. Two lists disagree,
        so no more are kept.
    faults : list
        The first band with a bad value, if its task did not refuse that.
    """

    heights: dict[int, int] = field(default_factory=dict)
    blanked: dict[int, dict[bytes, int]] = field(default_factory=dict)
    faults: list[tuple[int, Fault]] = field(default_factory=list)

    def merge(self, later: "Survey") -> "Survey":
        blanked = dict(self.blanked)
        for stripe, lists in later.blanked.items():
            known = blanked.get(stripe, {})
            new = [entry for entry in lists.items() if entry[0] not in known]
            blanked[stripe] = dict([*known.items(), *new][:2])
        return Survey(self.heights | later.heights, blanked, self.faults or later.faults)

    def _first_row(self, band: int) -> int:
        return sum(height for other, height in self.heights.items() if other < band)

    def conclude(self, n_features: int) -> tuple[int, Array]:
        """Give the number of rows and the columns left out, once every block is in."""
        for band, fault in self.faults:
            raise _refusal(Spot(self._first_row(band) + fault.row, fault.column), fault.value)
        n_rows = sum(self.heights.values())
        if n_rows == 0:
            raise InputError("X has no rows. Check the selection that made it.")
        left_out = []
        for lists in self.blanked.values():
            found = [(np.frombuffer(key, np.int64), band) for key, band in lists.items()]
            for columns, band in found:
                partial = np.setdiff1d(columns, np.intersect1d(found[0][0], found[-1][0]))
                if partial.size:
                    raise _refusal(Spot(self._first_row(band), int(partial[0])), np.nan)
            left_out.append(found[0][0])
        columns = np.sort(np.concatenate(left_out))
        if columns.size == n_features:
            raise InputError("X is NaN everywhere. Check the step that made it.")
        return n_rows, columns


def survey(
    block: Block, region: Region, *, in_place: bool, gaps: bool
) -> tuple[Block | None, Survey]:
    """Screen a training block. Give it with its all-NaN columns blanked, or None if unusable.

    With `gaps` the fit may go on after a NaN, so no task fails for one.
    """
    heights = {region.band: block.shape[0]}
    if block.shape[0] == 0:
        return None, Survey(heights)
    suspects = missing.suspect_columns(block)
    empty = missing.all_nan(block, suspects)
    fault = missing.first_fault(block, np.setdiff1d(suspects, empty))
    if fault and region.rows and not (gaps and np.isnan(fault.value)):
        raise _located(fault, region)
    if fault:
        fault = fault._replace(column=int(numbers(region.columns)[fault.column]))
        return None, Survey(heights, faults=[(region.band, fault)])
    blanked = {
        region.stripe: {numbers(region.columns)[empty].astype(np.int64).tobytes(): region.band}
    }
    return missing.blank(block, empty, in_place=in_place), Survey(heights, blanked)


def admit(block: Block, region: Region, left_out: Array, *, in_place: bool, gaps: bool) -> Block:
    """Screen a block for a fitted model, which ignores the columns `left_out`.

    With `gaps`, a row that is NaN in all the other columns passes, as NaN throughout.
    """
    suspects = missing.suspect_columns(block)
    if not suspects.size:
        return block
    unused = np.isin(numbers(region.columns), left_out)
    ignored = unused[suspects]
    if gaps and 0 < np.count_nonzero(~ignored) == np.count_nonzero(~unused):
        absent = missing.rows_of_nan(block, suspects[~ignored])
        block = block if in_place else block.copy()
        block[absent] = 0
        block = admit(block, region, left_out, in_place=True, gaps=False)
        block[absent] = np.nan
        return block
    if fault := missing.first_fault(block, suspects[~ignored]):
        raise _located(fault, region, _IN_NEW_ROWS)
    return missing.blank(block, suspects[ignored], in_place=in_place)
