"""The work of `transform` and `predict`: applying a saved model to all rows, or to new ones."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
from sklearn.utils.validation import check_is_fitted

from dask_dimred.cli.inputs import Data
from dask_dimred.cli.job import PREDICTORS, Input, Job
from dask_dimred.cli.maps import maps_asked, planned_with_maps, with_maps
from dask_dimred.cli.outputs import Destination
from dask_dimred.engine.data.coordinates import IDS, Domain
from dask_dimred.engine.data.features import coordinates_differ
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.subsets import samples_along, select_along, select_rows
from dask_dimred.engine.fit import checkpoints
from dask_dimred.engine.fit.estimator import check_before_transform
from dask_dimred.engine.fit.new_rows import Training
from dask_dimred.engine.fit.provenance import steps_of
from dask_dimred.errors import InputError, LeftOutWarning, warn
from dask_dimred.exchange.scanpy import check_one_target
from dask_dimred.io import growth
from dask_dimred.io.axes import apart_from
from dask_dimred.io.embedding import NAMES, input_labels
from dask_dimred.io.ids import names_differ
from dask_dimred.io.locations import open_input
from dask_dimred.io.matrix import as_dask, open_stored
from dask_dimred.io.predictions import NAMES as PREDICTED
from dask_dimred.io.predictions import open_predictions
from dask_dimred.io.score_maps import prepared_once
from dask_dimred.numerics.bitmask import BitMask
from dask_dimred.numerics.blocks import ranges
from dask_dimred.persistence import models
from dask_dimred.persistence.models import load_model
from dask_dimred.planning.costs import RunPlan
from dask_dimred.planning.new_rows import forecast_results
from dask_dimred.storage import stores
from dask_dimred.supervised.predicting import can_predict, predictions, targets_of

# Never --overwrite: the output may be the last place that has rows which the inputs have lost.
ANEW = "To start anew, write all rows to another OUTPUT."


def all_stores_first(record: dict[str, Any]) -> str:
    """Say how to add to the output with this record."""
    arrays = ", ".join(part["array"] for part in record["extent"]["parts"])
    return f"To add rows, pass --append with the stores of {arrays} first, and then the new ones."


def _between(matrix: Matrix, start: int, stop: int) -> da.Array:
    """Give a range of rows, which are whole steps of the first sample dimension."""
    samples = matrix.source.samples
    assert samples.domain is not None
    dim, count = samples.domain.dims[0], samples.domain.shape[0]
    firsts = np.arange(count) * math.prod(samples.domain.shape[1:])
    firsts = samples.filled.ranks(firsts) if samples.filled else firsts
    samples, kept = samples_along(samples, dim, (start <= firsts) & (firsts < stop))
    samples = replace(samples, kept=None, stored=None)
    return as_dask(matrix.with_data(select_rows(matrix.data, kept), samples=samples))


def _slack(results: da.Array, first: int, precision: float) -> da.Array:
    """Give how far rounding may move the results from the `first` on.

    It goes by the largest value. But that must not hide a change in a small component, nor may one
    outlier hide those of the other rows.
    """
    sizes = da.nan_to_num(abs(results)).astype(float)
    rows = sizes.max(axis=1, keepdims=True)
    usual = da.exp(da.log(da.where(rows > 0, rows, 1)).sum() / (rows > 0).sum().clip(1))
    reach = da.minimum(rows.max(), da.maximum(rows[first:], 100 * usual))
    return da.minimum(1000 * precision * reach, 0.01 * sizes.max(axis=0))


def _changed(*facts: str | None) -> InputError:
    said = ", and ".join(filter(None, facts))
    return InputError(f"The earlier rows have changed: {said}. {ANEW}")


class Applying:
    """Has the attributes and methods of `Fitting`."""

    searches = learns_from_labels = False

    def __init__(self, job: Job) -> None:
        assert job.model is not None
        self._job, options = job, job.storage_options_for("model")
        store, root = open_input(job.model, options)
        self.model_home = stores.address(store)
        self.model = load_model(job.model, storage_options=options)
        reduces, predicts = hasattr(self.model, "transform"), can_predict(self.model)
        self.predicts = job.use == "predict" or (job.use is None and predicts and not reduces)
        held = f"{self.model_home} holds a {type(self.model).__name__}"
        if self.predicts and not predicts:
            raise InputError(
                f"{held} that cannot predict. Give an LDA, or the model of a job whose last step "
                f"is {' or '.join(PREDICTORS)}.{' For its scores, use transform.' * reduces}"
            )
        if not (self.predicts or reduces):
            other = "Use predict" if predicts else "Load it in Python"
            raise InputError(
                f"{held} that reduces no rows. {other}, or give a model that "
                "`reduce --model` saved."
            )
        if self.predicts and job.output.in_place:
            check_one_target(self.model)
        maps = maps_asked(job, self.model, predicts=self.predicts)
        check_is_fitted(first := steps_of(self.model)[0])
        training = Training.of(first)
        known = (training.recipe or training).features
        # Maps and a climatology are of all the rows together.
        together = maps or job.input.own_climatology or job.input.join != Input.join
        apart = known.names is not None and not together
        self.data = Data.open(job, self.model, onto=known if apart else None)
        self.source = self.data.rows.source
        self._batches = self.data.in_batches() if apart else [self.data.rows]
        for rows in self._batches:
            self._check_suits(rows)
        self.request = {"model_id": models.identity_of(store, root)} | maps
        self._earlier: da.Array | None = None

    def _check_suits(self, rows: Matrix) -> None:
        try:
            check_before_transform(self.model, as_dask(rows))
        except InputError as error:
            if rows is self.data.rows:
                raise
            raise InputError(f"With {input_labels(rows.source)[0]} as X: {error}") from error

    def foresee(self) -> None:
        """Building the transform checks its memory, and that is the only stage."""

    def plan(self) -> RunPlan:
        plan = forecast_results(self.model, self._apply, self.data.rows)
        return planned_with_maps(self._job, plan, self.data.rows)

    def _apply(self, X: da.Array) -> da.Array:
        return predictions(self.model, X) if self.predicts else self.model.transform(X)

    def _results(self, start: int, stop: int) -> da.Array:
        """Apply the model to a range of the rows."""
        found, heights = [], [rows.data.shape[0] for rows in self._batches]
        for rows, own in zip(self._batches, ranges(heights), strict=True):
            if start <= own.start and own.stop <= stop:
                found.append(self._apply(as_dask(rows)))
            elif start < own.stop and own.start < stop:
                found.append(self._apply(_between(rows, start - own.start, stop - own.start)))
        return found[0] if len(found) == 1 else da.concatenate(found)

    def _written(self) -> tuple[da.Array, Domain | None]:
        """Open the results that the output has, and give the domain of their rows."""
        place, options = self._job.output.store, self._job.storage_options_for("output")
        assert place is not None
        if self.predicts:
            return open_predictions(open_input(place, options)[0], targets_of(self.model))
        written, _ = open_stored(place, None, None, None, options)
        return as_dask(written), written.source.samples.domain

    def continue_from(self, record: dict[str, Any], address: str) -> None:
        """Check that the output with this record is of the same model and of the first rows."""
        if not record.get("extent") or not record.get("model_id"):
            raise InputError(f"{address} does not record which rows and model it is of. {ANEW}")
        if record["model_id"] != self.request["model_id"]:
            raise InputError(f"The model has changed since {address} was written. {ANEW}")
        if (dtype := record["options"].get("dtype")) != self._job.output.dtype:
            same = f"Pass dtype={dtype!r}" if dtype else "Leave out --dtype"
            raise InputError(f"{address} was written with another dtype. {same} to add to it.")
        policies = {record["options"].get("absent_features"), self._job.input.absent_features}
        if policies == {"zero", "mean"}:
            raise InputError(
                f"{address} was written with "
                f"absent_features={record['options']['absent_features']!r}. Keep to that. {ANEW}"
            )
        try:
            self._first, self._rewritten = growth.first_unsettled(
                record["extent"], self.data.parts, self.data.rows
            )
        except growth.OtherStores:
            raise InputError(
                f"The inputs do not start with those whose rows {address} holds. "
                f"{all_stores_first(record)} If those are gone, write to another OUTPUT."
            ) from None
        except growth.Changed as change:
            raise _changed(str(change)) from None
        self._earlier, domain = self._written()
        self._check_coordinates(domain)
        if filled := self.source.samples.filled:
            own = BitMask.of(filled.mask(slice(0, len(self._earlier))))
            self._earlier = select_rows(self._earlier, own)

    def _check_coordinates(self, old: Domain | None) -> None:
        new = self.source.samples.domain
        assert old is not None
        assert new is not None
        if old.ids and not new.ids:
            raise InputError(f"OUTPUT has ids, and would lose them. Pass ids={old.ids.name!r}.")
        new = select_along(new, new.dims[0], np.arange(new.shape[0]) < old.shape[0])
        for own in apart_from(new, PREDICTED if self.predicts else NAMES).coordinates:
            if (known := old.along(own.name)) and own.dims and not known.dims:
                known = known.repeated(old.dims[0], old.shape[0])  # it was of a single store
            # Names may be too many to hold at once, and need no decoding.
            named = own.values.ndim == 1 and (own.role == IDS or own.values.dtype.kind == "O")
            differ = names_differ if named and not own.time_coding else coordinates_differ
            if known and (found := differ(own, known)):
                raise _changed(self._rewritten, found)

    def _extended(self, earlier: da.Array) -> da.Array:
        """Rows that share a chunk with new ones are computed again, and must come out the same."""
        rows, first, count = self.data.rows, self._first, len(earlier)
        if first < count:
            again, before = self._results(first, count), earlier[first:]
            # Predictions in float64 may come from scores in float32.
            precision = np.finfo(np.float32 if self.predicts else before.dtype).eps
            slack = _slack(earlier, first, float(precision))
            same = (abs(again - before) <= slack) | (da.isnan(again) & da.isnan(before))
            if not same.all().compute():
                results = "predictions" if self.predicts else "scores"
                found = f"some of the last {count - first:,} have other {results} now"
                raise _changed(self._rewritten, found)
        if first == rows.n_rows:
            return earlier
        return da.concatenate([earlier[:first], self._results(first, rows.data.shape[0])])

    def _report_missing(self, scores: da.Array) -> None:
        """Count the new samples that are missing throughout, from their scores."""
        new = scores[..., 0].ravel()[0 if self._earlier is None else len(self._earlier) :]
        if count := int(da.isnan(new).sum().compute()):
            warn(
                f"{count:,} new row(s) are NaN in every column, and so are their results. If such "
                "gaps are expected, all is well, and --strict accepts them from a model that was "
                "fitted with --missing.",
                LeftOutWarning,
            )

    def run(self, output: Destination, check: Callable[[], None]) -> str:
        with checkpoints.timed("write"):
            X, detail = as_dask(self.data.rows), ""
            if self._earlier is None and "maps" in self.request:
                X = prepared_once(self.model, X)  # for the scores and for the maps
                Z = self._apply(X)
            elif self._earlier is None:
                Z = self._results(0, self.data.rows.data.shape[0])
            else:
                Z = self._extended(self._earlier)
                detail = f" ({len(Z) - len(self._earlier):,} rows are new)"
            check()
            if self.predicts:
                output.add_predictions(Z, self.model)
            else:
                Z, maps = with_maps(self._job, self.model, X, Z)
                output.add_embedding(Z, self.model, maps)
            if self.source.samples.gaps:
                self._report_missing(output.drafted_scores())
        if self.predicts:
            self.shape = (len(Z), Z.shape[1] // 2)
            return f"predictions for {len(Z):,} rows{detail}"
        self.shape = Z.shape
        return f"{len(Z):,} rows x {Z.shape[1]:,} components{detail}"
