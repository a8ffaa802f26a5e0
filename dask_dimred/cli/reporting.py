"""The place of a command's report, and what goes into it."""

import os
import uuid
from pathlib import Path
from typing import Any

from dask_dimred.cli.inputs import labels_of
from dask_dimred.cli.job import Job
from dask_dimred.cli.outputs import Destination, Places, SameStore
from dask_dimred.cli.summary import Summary
from dask_dimred.engine.data.subsets import select_rows
from dask_dimred.errors import InputError, OutputExistsError, RunError, optional
from dask_dimred.io import open_matrix
from dask_dimred.io.fingerprint import digest, fingerprint
from dask_dimred.io.locations import check_apart
from dask_dimred.io.watching import watching
from dask_dimred.persistence.models import load_model
from dask_dimred.report.page import GENERATOR, page
from dask_dimred.report.pictures import pictures


def _head(path: Path) -> str:
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(300)


def _place(given: str, apart: Places) -> Path:
    """Only an earlier report is ever replaced."""
    if "://" in given:
        raise InputError("The report must be a local file. Give a path, and upload it afterwards.")
    path = Path(given).expanduser().resolve()
    check_apart("report", path.as_posix(), apart)
    if path.exists() and not (path.is_file() and GENERATOR in (_head(path) or GENERATOR)):
        raise OutputExistsError(f"{path} exists, and is no report. Choose another path.")
    folder = next(each for each in path.parents if each.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write the report in {folder}. Choose a folder that allows that.")
    return path


class Report:
    """Making one refuses a report that could not be written, before the work starts."""

    def __init__(
        self, job: Job, summary: Summary, work: Any, output: Destination, apart: Places
    ) -> None:
        optional("matplotlib", "plot", "A report")
        self._job, self._summary, self._work, self._output = job, summary, work, output
        rows = work.data.rows
        assert job.output.report is not None
        self.path, self._labels = _place(job.output.report, apart), None
        with watching() as watch:
            if job.input.labels is not None and not work.predicts:
                self._labels = labels_of(job, rows)
        self._labels_id = fingerprint(watch.arrays)
        if self._labels is not None and self._labels.size != rows.n_rows:
            raise InputError(
                f"The labels {job.input.labels!r} have the shape {self._labels.shape}. To colour "
                f"the report, name an array with one value for each of the {rows.n_rows:,} rows."
            )

    def _scores(self) -> Any:
        job, output = self._job, self._output
        if isinstance(output, SameStore):
            how: Any = {"obs_mask": job.input.obs_mask}
            how["storage_options"] = job.storage_options_for("input")
            return open_matrix(job.input.stores[0], output.key, **how)
        Z = open_matrix(job.output.store, storage_options=job.storage_options_for("output"))
        filled = self._work.source.samples.filled
        return select_rows(Z, filled) if filled else Z

    def write(self, *, fresh: bool) -> None:
        """Draw from the published result. An earlier one has only its saved model."""
        summary, work, path = self._summary, self._work, self.path
        job, facts, model = self._job, summary.facts, work.model
        stamp = digest(facts["run_id"], facts["output"], facts["model"], self._labels_id)
        if not fresh and path.exists() and stamp in _head(path):
            return  # it has the times, which a new one would lack
        if not fresh and not work.model_home:
            saved, options = job.output.model, job.storage_options_for("model")
            model = saved and load_model(saved, storage_options=options)
        Z = None if work.searches or work.predicts else self._scores()
        text = page(summary.as_dict(), pictures(model, Z, self._labels), stamp)
        draft = path.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(text, "utf-8", errors="replace")
            draft.replace(path)
        except OSError as error:
            raise RunError(
                f"The results are published, but the report {path} cannot be written: {error}. "
                "Make room there, and run the command again."
            ) from error
        finally:
            draft.unlink(missing_ok=True)
        summary.lines.append(f"Wrote the report to {path}")
