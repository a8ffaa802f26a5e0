"""Where a command's results go: into a new group, or into the AnnData that they come from."""

import contextlib
from pathlib import Path
from typing import Any, TypeAlias

import dask.array as da

from dask_dimred.cli.inputs import Data
from dask_dimred.cli.job import Job
from dask_dimred.cli.steps import stored_before_the_last
from dask_dimred.cluster.workers import check_cluster
from dask_dimred.engine.data.source import Source, source_of
from dask_dimred.engine.data.subsets import select_rows
from dask_dimred.engine.fit.provenance import RECORD, steps_of
from dask_dimred.errors import InputError
from dask_dimred.exchange.scanpy import InPlace
from dask_dimred.io import embedding, graph, predictions
from dask_dimred.io.axes import Maps, maps_of
from dask_dimred.io.locations import check_apart
from dask_dimred.io.parquet.output import new_output
from dask_dimred.io.publication import Publication
from dask_dimred.storage import stores, urls
from dask_dimred.supervised.predicting import targets_of

Places: TypeAlias = list[tuple[str, str]]


def reserved(job: Job, *sources: Source) -> Places:
    """List the inputs, in which neither an output nor scratch files may land."""
    inputs = [place for source in sources for place in embedding.input_addresses(source)]
    if scratch := job.cluster.scratch:
        remote_place = "://" in scratch.removeprefix("file://")
        folder = Path(scratch.removeprefix("file://")).expanduser().resolve().as_posix()
        folder = urls.public(scratch).rstrip("/") if remote_place else folder
        check_apart("scratch folder", f"{folder}/dask-dimred", inputs)
    return inputs


def publication(job: Job, role: str, kind: str, apart: Places) -> Publication:
    location = job.output.model if role == "model" else job.output.store
    assert location is not None
    return (Publication if role == "model" else new_output)(
        location,
        kind,
        overwrite=job.output.overwrite,
        storage_options=job.storage_options_for(role),
        apart_from=apart,
    )


class NewGroup:
    """Results at OUTPUT. `publications` lists what must appear together with a saved model."""

    def __init__(self, output: Publication, source: Source, dtype: str | None = None) -> None:
        self._dtype = dtype
        self.address, self.publications, self._source = output.address, [output], source
        self.context: contextlib.AbstractContextManager[Any] = output
        self.record, self.earlier = output.attributes[RECORD], output.earlier

    def allow_overwrite(self) -> None:
        self.publications[0].overwrite = True

    def start(self) -> None:
        """Check the workers, and copy the coordinates."""
        (output,) = self.publications
        check_cluster([*self._source.inputs, output.signature])
        for kind in (embedding, graph, predictions):  # pairs have rows of their own
            if output.kind == kind.KIND:
                self._rows = embedding.Rows(output, self._source.samples, kind.NAMES)

    def add_embedding(self, Z: Any, model: Any, maps: Maps | None = None) -> None:
        # The components of a bare array would have no coordinates to go with, and are in the model.
        recipe = getattr(steps_of(model)[0], "preprocessing_", None)
        if maps is None and recipe and (recipe.features.domain or recipe.features.variables):
            maps = maps_of(model)
        embedding.add_embedding(self._rows, Z, source_of(Z), maps, self._dtype)
        self._telling = embedding.KIND, True

    def add_predictions(self, table: Any, model: Any) -> None:
        targets = targets_of(model)
        predictions.add_predictions(self._rows, table, targets, self._source.inputs)
        self._telling = targets.names[1], targets.several

    def drafted_scores(self) -> da.Array:
        """Give an array whose last axis starts with NaN for a missing sample."""
        name, has_columns = self._telling
        scores = self.publications[0].drafted(name)
        scores, filled = scores if has_columns else scores[..., None], self._source.samples.filled
        return select_rows(scores[..., 0].reshape(-1, 1), filled) if filled else scores

    def add_neighbors(self, arrays: dict[str, da.Array], search: Any, measured: Any) -> None:
        graph.add_neighbors(self._rows, arrays, self._source, search, measured)

    def add_pairs(self, columns: dict[str, da.Array], search: Any, measured: Any) -> None:
        graph.add_pairs(self.publications[0], columns, search, measured)


class ModelOnly(NewGroup):
    """No results for the rows. The record of the model then tells whether it is up to date."""

    def __init__(self, model: Publication) -> None:
        self.address, self.publications, self._model = model.address, [], model
        self.context, self.record, self.earlier = contextlib.nullcontext(), {}, model.earlier

    def allow_overwrite(self) -> None:
        self._model.overwrite = True

    def start(self) -> None:
        """The workers are checked by the fit."""


class SameStore:
    """Results in the AnnData at INPUT."""

    def __init__(self, job: Job, data: Data, model: Any, *, predicts: bool) -> None:
        home = data.parts[0].home
        if home is None:
            raise InputError(
                f"{job.spelled('output.in_place')} is for the X, layers and obsm of AnnData, and "
                f"{data.rows.data.label} is none of those. Give an "
                f"{'output.store' if job.file else 'OUTPUT'} instead."
            )
        asked = ["output.in_place", *["output.every_step"] * job.output.every_step]
        self._target = target = InPlace(
            job.input.stores[0],
            model,
            data.rows.source,
            data.rows.n_rows,
            overwrite=job.output.overwrite,
            storage_options=job.storage_options_for("input"),
            path=home.path,
            chosen_here=data.recipe,
            before=stored_before_the_last(job),
            key_added=job.output.key_added,
            predicts=predicts,
            otherwise=f"give an OUTPUT in place of {' and '.join(map(job.spelled, asked))}",
        )
        self.context = target.drafting()
        self._kept = data.rows.source.samples.kept
        self.key = stores.join_keys(home.path, target.keys[0])
        self.address = f"{target.keys[0]} in {target.address}"
        self.keys_before = target.keys_before
        self.add_graph, self.add_predictions = target.add_graph, target.add_predictions
        self.publications: list[Publication] = []
        self.record, self.earlier = target.record, target.earlier
        self.allow_overwrite = target.allow_overwrite

    def start(self) -> None:
        """The workers are checked as the draft is written."""

    def add_embedding(self, Z: Any, model: Any, _: Maps | None = None) -> None:
        self._target.add_embedding(Z, model)

    def drafted_scores(self) -> da.Array:
        scores = da.from_zarr(self._target.draft)
        scores = scores if scores.ndim == 2 else scores[:, None]
        return select_rows(scores, self._kept) if self._kept else scores

    def add_neighbors(self, search: Any) -> None:
        self._target.add_neighbors(search)


Destination: TypeAlias = NewGroup | SameStore
