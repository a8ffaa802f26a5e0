"""The record of how a matrix was opened, which a model keeps in order to open new data alike."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dask_dimred.engine.data.features import Features
from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array, ranges

_OPTIONS = (
    *("missing_values", "normalize_total", "log1p", "var_mask", "highly_variable"),
    *("weights", "climatology", "missing", "variable_scale", "normalize"),
)
MEDIAN = "median"
LOGGED = (
    "The store has uns/log1p, so its X seems to hold logarithms already. Choose the raw counts by "
    "`key`, such as 'layers/counts'"
)
NOT_COUNTS = (
    "normalize_total and log1p are for counts, and X has values that are not whole numbers. It "
    "seems to be normalised already. Choose the raw counts by `key`, such as 'layers/counts' or "
    "'raw/X', or leave out those steps. If the counts are estimates, all is well."
)


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """The options of `open_matrix`, and what was learnt from the data for them.

    Attributes
    ----------
    features : Features
        As stored, before any step.
    key, keys, sample_dims
        The defaults for new data. `keys` are those of several variables.
    normalize_total : float, "median" or None
    total : float or None
        The total that each row is given: that number, or the median once it is known.
    var_mask, weights : ndarray or None
        For each stored feature. Once `highly_variable` has chosen, the mask is its choice.
    gene_statistics : ndarray of shape (3, n_stored_features), or None
        What it chose by: the means of the normalised counts, their dispersions, and those
        standardised.
    means : ndarray or None
        For each feature that `var_mask` keeps: a row for each month or day of the climatology,
        or a single row to fill gaps with. NaN where there was no value.
    dropped : ndarray of int or None
        Those of the kept features that `missing="drop"` leaves out.
    periods, calendar
        The months or days that the climatology had samples of, and the calendar of those.
    variable_divisors : ndarray or None
        What `variable_scale` divides each variable by, once that is known.
    lost : bool
        Whether the data had steps, whose record did not survive an operation on the array.
    missing_values : list or None
        Stored values that mean missing. An empty list says that there are none.
    knows_markers : bool
        False in a model of format 2, which was fitted without valid ranges and the like.
    identity : str
        Equal in two records only if they come from the same call.
    """

    features: Features
    key: str | None = None
    sample_dims: Sequence[str | int] | None = None
    normalize_total: float | str | None = None
    log1p: bool = False
    var_mask: Array | None = None
    weights: Array | None = None
    climatology: str | None = None
    missing: str = "raise"
    total: float | None = None
    means: Array | None = None
    dropped: Array | None = None
    periods: Array | None = None
    calendar: str | None = None
    lost: bool = False
    missing_values: Sequence[float] | None = None
    knows_markers: bool = False
    highly_variable: int | None = None
    gene_statistics: Array | None = None
    normalize: str | None = None
    keys: Sequence[str] = ()
    variable_scale: str | None = None
    variable_divisors: Array | None = None
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of(cls, features: Features, **options: Any) -> "Preprocessing":
        """Start the record of data that are opened now."""
        return cls(features, knows_markers=True, **options)

    @property
    def steps(self) -> list[str]:
        """The names of the options that are in use."""
        values = {name: getattr(self, name) for name in _OPTIONS}
        values["missing"] = self.missing != "raise"
        values["missing_values"] = bool(self.missing_values)
        return [name for name, value in values.items() if value is not None and value is not False]

    @property
    def feature_weights(self) -> Array | None:
        """The weights of the features that `var_mask` keeps."""
        if self.weights is None or self.var_mask is None:
            return self.weights
        return self.weights[self.var_mask]

    @property
    def variable_spans(self) -> list[slice]:
        """The range of each variable among the features that `var_mask` keeps."""
        spans = ranges([own.count for own in self.features.variables or [self.features]])
        mask = self.var_mask
        return spans if mask is None else ranges([int(mask[own].sum()) for own in spans])

    @property
    def feature_divisors(self) -> Array | float:
        """What `variable_scale` divides each of those features by."""
        if self.variable_divisors is None:
            return 1.0
        return np.repeat(self.variable_divisors, [at.stop - at.start for at in self.variable_spans])

    def __repr__(self) -> str:
        names = [name for name in self.steps if name != "var_mask" or not self.highly_variable]
        shown = [f"{name}={self._shown(name)}" for name in names]
        return f"Preprocessing({', '.join(shown)})"

    def _shown(self, name: str) -> str:
        value = getattr(self, name)
        return f"<{value.size:,} values>" if isinstance(value, np.ndarray) else repr(value)

    def without_means(self) -> "Preprocessing":
        """Give the record for data that are to subtract their own climatology.

        It has `periods`, if only an empty list, which tells it from one that is yet to be fitted.
        """
        return replace(self, means=None, periods=np.empty(0, int))

    def lacking(self, absent: Array, *, measured: bool) -> "Preprocessing":
        """Give the record for rows that have zeros in place of the `absent` stored features.

        Unless those zeros were `measured`, the others get only their usual share of the total.
        """
        if self.total and self.gene_statistics is not None and not measured:
            usual = self.gene_statistics[0]
            self = replace(self, total=self.total * float(usual[~absent].sum() / usual.sum()))
        if self.climatology is None:
            return self
        # Less a climatology those zeros would be large, and count in the length of a row.
        columns = np.flatnonzero(absent if self.var_mask is None else absent[self.var_mask])
        dropped = columns if self.dropped is None else np.union1d(self.dropped, columns)
        return replace(self, dropped=dropped)

    def check_covers(self, other: "Preprocessing", places: Array | None = None) -> None:
        """Refuse new data that were opened with an option which this record has otherwise.

        `places` are their columns for the features of this record, if those differ.
        """
        for name in other.steps:
            if name == "var_mask" and other.highly_variable:  # the model's genes apply
                continue
            own, theirs = getattr(self, name), getattr(other, name)
            if places is not None and isinstance(own, np.ndarray):
                own, theirs = own[places >= 0], theirs[places[places >= 0]]
            if name == "missing_values" and not own:  # new data may have a marker of their own
                continue
            if name == "var_mask" and self.highly_variable:  # it may be what that chose among
                same = bool(theirs[own].all())
            elif isinstance(own, np.ndarray):
                same = np.allclose(own, theirs, rtol=1e-5, atol=0, equal_nan=True)
            else:
                same = not isinstance(theirs, np.ndarray) and own == theirs
            if not same:
                raise InputError(
                    f"X was opened with {name}={other._shown(name)}, which differs from the "
                    f"model's {self._shown(name)}. Open it without {name}: the model applies its "
                    "own preprocessing."
                )
