"""The place of a command's report, and what goes into it."""

import os
import uuid
from argparse import Namespace
from pathlib import Path
from typing import Any

from dask_dimred.cli.inputs import storage_options
from dask_dimred.cli.outputs import Destination, Places, SameStore
from dask_dimred.cli.summary import Summary
from dask_dimred.errors import InputError, OutputExistsError, RunError, optional
from dask_dimred.io import open_matrix
from dask_dimred.io.locations import check_apart
from dask_dimred.persistence import load_model
from dask_dimred.report.page import GENERATOR, page
from dask_dimred.report.pictures import pictures


def place_for(arguments: Namespace, apart: Places) -> Path | None:
    """Refuse now a report that could not be written. Only an earlier report is ever replaced."""
    if (given := getattr(arguments, "report", None)) is None:
        return None
    optional("matplotlib", "plot", "A report")
    if "://" in given:
        raise InputError("The report must be a local file. Give a path, and upload it afterwards.")
    path = Path(given).expanduser().resolve()
    check_apart("report", path.as_posix(), apart)
    if path.exists() and not (path.is_file() and _is_report(path)):
        raise OutputExistsError(f"{path} exists, and is no report. Choose another path.")
    folder = next(each for each in path.parents if each.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write the report in {folder}. Choose a folder that allows that.")
    return path


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(300)


def _is_report(path: Path) -> bool:
    return not _head(path) or GENERATOR.encode() in _head(path)


def _scores(arguments: Namespace, output: Destination) -> Any:
    if isinstance(output, SameStore):
        options, mask = storage_options(arguments, "input"), arguments.obs_mask
        return open_matrix(arguments.inputs[0], output.key, obs_mask=mask, storage_options=options)
    return open_matrix(arguments.output, storage_options=storage_options(arguments, "output"))


def write(path: Path, summary: Summary, work: Any, output: Destination, *, fresh: bool) -> None:
    """Draw from the published result. One that was not computed now has only its saved model."""
    arguments, model = summary.arguments, work.model
    if not fresh and path.exists() and summary.facts["run_id"].encode() in _head(path):
        return  # it has the times, which a new one would lack
    if not fresh and not work.model_home:
        saved, options = getattr(arguments, "model", None), storage_options(arguments, "model")
        model = saved and load_model(saved, storage_options=options)
    Z = None if work.searches else _scores(arguments, output)
    labels = None if work.labels is None else work.data.labels(arguments, work.data.rows)
    text = page(summary.as_dict(), pictures(model, Z, labels))
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(text, "utf-8", errors="replace")
        draft.replace(path)
    except OSError as error:
        raise RunError(
            f"The results are published, but the report {path} cannot be written: {error}. Make "
            "room there, and run the command again."
        ) from error
    finally:
        draft.unlink(missing_ok=True)
    summary.lines.append(f"Wrote the report to {path}")
