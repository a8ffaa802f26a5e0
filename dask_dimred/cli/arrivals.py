"""The stores that a command's patterns match now, in the order in which it is to read them."""

from dataclasses import replace
from pathlib import Path

from dask_dimred.cli.applying import ANEW
from dask_dimred.cli.job import Job
from dask_dimred.cli.outputs import publication
from dask_dimred.errors import InputError
from dask_dimred.io import embedding, predictions
from dask_dimred.io.inputs import open_roots
from dask_dimred.io.patterns import expand_patterns
from dask_dimred.storage import stores, urls


def _place(location: str) -> str | Path:
    text = location.removeprefix("file://")
    return text.rstrip("/") if "://" in text else Path(text).expanduser().resolve()


def _arrays_in_output(job: Job) -> list[str]:
    for kind in (embedding.KIND, predictions.KIND):
        if extent := publication(job, "output", kind, []).earlier()[0].get("extent"):
            return [part["array"] for part in extent["parts"]]
    return []


def _by_arrival(job: Job, matches: list[str]) -> list[str]:
    """Put first the stores whose rows the output has, so that a late one moves no row."""
    if not (arrays := _arrays_in_output(job)):
        return matches
    options = job.storage_options_for("input")
    found = {
        urls.as_recorded(stores.address(store)): location
        for location in matches
        for store, _ in open_roots(location, options)
    }
    earlier = []
    for array in arrays:
        home = array
        while home and home not in found:
            home = home.rpartition("/")[0]
        if not home:
            raise InputError(
                f"{urls.public(job.output.store)} holds the rows of {array}, which is gone, or "
                f"which the pattern no longer matches. Put it back. {ANEW}"
            )
        earlier.append(found[home])
    return list(dict.fromkeys([*earlier, *matches]))


def with_matches(job: Job) -> Job:
    """Expand the patterns once, so that no part of a run sees a store that arrives later."""
    given = list(job.input.stores)
    if (matches := expand_patterns(given, job.storage_options_for("input"))) == given:
        return job
    own = set(map(_place, filter(None, [job.output.store, job.output.model, job.model])))
    matches = [at for at in matches if at in given or _place(at) not in own]
    if job.output.in_place and len(matches) > 1:
        raise InputError(
            f"{job.spelled('output.in_place')} takes one store, and the pattern matches "
            f"{len(matches):,}. Name one, or give an output."
        )
    matches = _by_arrival(job, matches) if job.output.append and job.output.store else matches
    return replace(job, input=replace(job.input, stores=matches))
