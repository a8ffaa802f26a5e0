"""Carrying out a command's work once: skipping what is done, resuming, and publishing."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from dask_dimred import settings
from dask_dimred.cli.applying import ANEW, Applying, all_stores_first
from dask_dimred.cli.cluster import ClusterOptions
from dask_dimred.cli.fitting import Fitting
from dask_dimred.cli.job import FOR_A_MODEL, SELECTION, Job
from dask_dimred.cli.outputs import (
    Destination,
    ModelOnly,
    NewGroup,
    SameStore,
    publication,
    reserved,
)
from dask_dimred.cli.reporting import Report
from dask_dimred.cli.saved_index import Growing, Searching, checksums_of, states_of
from dask_dimred.cli.summary import StrictError, Summary
from dask_dimred.cluster.budget import assuming
from dask_dimred.engine.fit import checkpoints
from dask_dimred.engine.fit.checkpoint_store import CheckpointStore, user
from dask_dimred.engine.fit.provenance import RECORD, described, steps_of, versions
from dask_dimred.errors import InputError, RunError, warn
from dask_dimred.io import embedding, graph, growth, predictions
from dask_dimred.io.fingerprint import UNLISTED, digest, fingerprint, stamps
from dask_dimred.io.publication import publish_together
from dask_dimred.io.watching import CORRECTIONS, watching
from dask_dimred.methods import method_of
from dask_dimred.persistence import models
from dask_dimred.storage import stores

logger = logging.getLogger(__name__)

Work: TypeAlias = Fitting | Applying | Searching | Growing

# The options that say which values of the stores are used, and how. They go into the digest.
_RECORDED = (
    *(*SELECTION, "normalize_total", "log1p", "var_mask", "weights", "climatology", "missing"),
    *("variable_scale", "labels", "query_key"),
    *("highly_variable", "normalize", "join", *FOR_A_MODEL),
)
_DEFAULTS = (None, "raise", "exact")


class Run:
    """Making one opens the stores and names the outputs. Nothing is written yet."""

    def __init__(self, job: Job, summary: Summary, kind: type[Work]) -> None:
        self._job, self._summary = job, summary
        # An index is as large as its rows, and a run that has nothing to do does not need it.
        with watching() as self._watch, models.postponing_tables() as self._copies:
            self._work = work = kind(job)
        # A model's own identity stands for it, also in a copy.
        opened = self._watch.arrays
        opened[:] = [at for at in opened if stores.address(at[0]) != work.model_home]
        self._input = self._state_of_input()
        given = {name: getattr(work.data.options, name) for name in _RECORDED}
        options = {name: value for name, value in given.items() if value not in _DEFAULTS}
        if not work.learns_from_labels:  # they only colour the report
            options.pop("labels", None)
        if job.output.dtype:
            if work.searches or work.predicts or job.output.store is None:
                key = job.spelled("output.dtype")
                raise InputError(
                    f"{key} is for an embedding in an OUTPUT of its own. Leave it out."
                )
            options["dtype"] = job.output.dtype
        sources = [work.data.rows.source, work.source]
        self._record: dict[str, Any] = {
            "command": job.command,
            "inputs": [*dict.fromkeys(at for own in sources for at in embedding.input_labels(own))],
            "options": {name: value for name, value in options.items() if value is not False},
            "seed": job.seed,
            "versions": versions(),
            **self._input,
            "corrections": list(CORRECTIONS),
        }
        self._id = digest(self._input["input_id"], self._record["options"], work.request)
        self._record |= {"run_id": self._id, **work.request}

        apart = reserved(job, *sources)
        apart += [("model", work.model_home)] if work.model_home else []
        self._output: Destination
        if job.output.in_place:
            self._output = SameStore(job, work.data, work.model, predicts=work.predicts)
        elif job.output.store is not None:
            own = graph.KIND if work.searches else embedding.KIND
            own = predictions.KIND if work.predicts else own if job.radius is None else graph.PAIRS
            self._output = NewGroup(
                publication(job, "output", own, apart), work.source, job.output.dtype
            )
            apart += [(each.kind, each.address) for each in self._output.publications]
        self._checksums: dict[str, str] = {}
        self._saved = None
        if job.output.model is not None:
            self._saved = publication(job, "model", models.KIND, apart)
            apart.append(("model", self._saved.address))
            if not job.output.holds_results:
                self._output = ModelOnly(self._saved)
        self._report = None
        if job.output.report is not None:
            self._report = Report(job, summary, work, self._output, apart)
        self._on_opening = summary.warnings
        summary.facts |= {
            "inputs": self._record["inputs"],
            "output": self._output.address if job.output.holds_results else None,
            "model": self._saved.address if self._saved else work.model_home,
            "report": self._report and str(self._report.path),
            "unchanged": False,
        }

    def _check(self) -> None:
        if self._job.output.strict:
            given = self._work.data.options
            declared = {given.missing, given.absent_features, given.join} - set(_DEFAULTS)
            self._summary.check(gaps_expected=bool(declared))

    def _state_of_input(self) -> dict[str, str]:
        watch = self._watch
        arrays = {"input_id": watch.arrays, "context_id": watch.context}
        return {name: fingerprint(own, watch.token) for name, own in arrays.items()}

    def _is_of_this_input(self, record: dict[str, Any]) -> bool:
        """An output of format 2 has no digest of the context, and does not depend on it."""
        return all(record.get(name, own) == own for name, own in self._input.items())

    def _check_read_alike(self, record: dict[str, Any], remedy: str) -> None:
        """Refuse to vouch for a result that an earlier release got wrong."""
        if lacking := self._watch.lacking_in(record):
            faults = ", and ".join(CORRECTIONS[name] for name in lacking)
            raise InputError(
                f"{self._output.address} is out of date: the release that wrote it {faults}. "
                f"Pass {remedy} to compute it again, or choose another path."
            )

    def _what_changed(self, record: dict[str, Any]) -> str:
        if self._is_of_this_input(record):
            return "a parameter or model has changed"
        if any(UNLISTED in stamps(*each) for each in self._watch.arrays[:1]):
            return "the input, whose server does not list it, may have changed"
        return "the input has changed"

    def _is_finished(self) -> bool:
        """Compare with what is there. A part of this very result may be replaced unasked."""
        asked, work = self._job.output, self._work
        if asked.overwrite:
            return False
        record, whole = self._output.earlier()
        if isinstance(work, Growing):
            self._output.allow_overwrite()
            self._record = self._record if work.adds else record
            return not work.adds
        if same := record.get("run_id") == self._id and self._is_of_this_input(record):
            self._output.allow_overwrite()
        if self._saved:
            theirs, sound = self._saved.earlier()
            self._saved.overwrite |= theirs.get("run_id") == self._id
            whole &= sound and theirs.get("run_id") == self._id
        if same:
            self._check_read_alike(record, "--overwrite")
        if same and whole:
            self._record = record
            return True
        if isinstance(work, Applying) and asked.append and (record or whole) and not same:
            if not whole:
                raise InputError(f"{self._output.address} lacks chunks. Restore it. {ANEW}")
            if record.get("extent") and not self._rows_beyond(record):
                self._check_read_alike(record, "--overwrite in place of --append")
            work.continue_from(record, self._output.address)
            self._output.allow_overwrite()
        elif record.get("run_id") and not same:
            raise InputError(
                f"{self._output.address} exists, and {self._what_changed(record)} since it was "
                f"written. {self._remedy(record)}"
            )
        return False

    def _rows_beyond(self, record: dict[str, Any]) -> str | None:
        """Say which rows of the output this run has no result for, if any."""
        if others := [at for at in record["inputs"] if at not in self._record["inputs"]]:
            return f"rows of {', '.join(others)}"
        had, has = record["shape"][0], self._work.data.rows.n_rows
        queried = self._job.input.query is not None
        if has is not None and has < had and not queried:
            return f"{had:,} rows, and this run has {has:,}"
        return None

    def _remedy(self, record: dict[str, Any]) -> str:
        """Advise --overwrite only if that would lose no row."""
        if self._job.output.in_place:
            return "Write to an OUTPUT, or pass --overwrite to replace it."
        adds = isinstance(self._work, Applying) and bool(record.get("extent"))
        adds = adds and record["model_id"] == self._record["model_id"]
        if beyond := self._rows_beyond(record):
            add = f" {all_stores_first(record)}" if adds and beyond.startswith("rows") else ""
            return f"It holds {beyond}, so choose another path.{add}"
        if adds and self._work.data.rows.n_rows != record["shape"][0]:
            return "Pass --append to add the new rows, or choose another path."
        return "Choose another path, or pass --overwrite to replace it."

    def _checkpoint_store(self, identity: str) -> CheckpointStore:
        return CheckpointStore(digest(user(), self._output.address), identity)

    @contextlib.contextmanager
    def _keeping_stages(self) -> Iterator[None]:
        """Keep them after a fault or an interruption, which a second try may get past."""
        own = self._summary.checkpointer
        identity = digest(self._id, self._input, versions(), settings.largest_block())
        with own.keeping(self._checkpoint_store(identity), StrictError, _InputChanged):
            try:
                yield
            except InputError as error:
                if own.begun and checkpoints.is_of_storage(error):
                    raise RunError(str(error)) from error
                raise

    def _conclude(self) -> None:
        """Complete the record, and draft the model."""
        work, record = self._work, self._record
        if self._state_of_input() != self._input:
            raise _InputChanged("The input changed during the run. Run again once it is at rest.")
        steps = steps_of(work.model)
        record |= {"steps": list(map(described, steps)), "shape": list(map(int, work.shape))}
        heard = self._summary.warnings
        record["warnings"] = [each | {"on_opening": each in self._on_opening} for each in heard]
        if self._saved:
            models.add_model(self._saved, work.model)
            # The training rows of these are not placed as `transform` would place them.
            if not (work.predicts or any(method_of(step).placed_by_fit for step in steps)):
                record["model_id"] = models.identity(self._saved.attributes, self._saved.arrays)
            self._saved.attributes[RECORD] = dict(record)
            if work.searches:
                held = {"indexed": states_of(work.data.parts), "checksums": self._checksums}
                if isinstance(work, Growing):
                    held["indexed"] = work.indexed | held["indexed"]
                    held["checksums"] = work.checksums | held["checksums"]
                self._saved.attributes[RECORD] |= held
        if "model_id" in record and not work.searches and self._output.publications:
            record["extent"] = growth.extent(work.data.parts, work.data.rows)
        self._output.record.update(record)

    def _compute(self, options: ClusterOptions, connected: Callable[..., Any]) -> None:
        summary, work, output, saved = self._summary, self._work, self._output, self._saved
        with contextlib.ExitStack() as outer, contextlib.ExitStack() as drafts:
            # Both are written in full before either appears, so that a failure changes neither.
            for each in filter(None, [saved, output.context]):
                drafts.enter_context(each)
            self._on_opening = summary.warnings  # those about what was there before, too
            outer.enter_context(self._keeping_stages())
            if options.budget:
                drafts.enter_context(assuming(options.budget))
                summary.checkpointer.keeping_scratch(work.foresee)
            self._check()
            with connected(options):
                output.start()
                if not options.budget:
                    summary.checkpointer.keeping_scratch(work.foresee)
                summary.checkpointer.begun = False  # a plan may sample the labels
                try:
                    told = work.run(output, self._check)
                    if work.searches and self._job.output.append:
                        self._checksums = checksums_of(work.data.parts)
                finally:
                    summary.facts["steps"] = list(map(described, steps_of(work.model)))
            with checkpoints.timed("publish"):
                self._conclude()
                self._check()
                if saved and output.publications:
                    publish_together([*output.publications, saved])
                drafts.close()
        wrote = self._job.output.holds_results
        summary.lines.append(f"Wrote {told} to {output.address}" if wrote else f"Fitted on {told}")
        if isinstance(output, SameStore) and output.keys_before:
            summary.lines.append(f"The earlier steps are in {', '.join(output.keys_before)}")
        summary.lines += [f"Saved the model to {saved.address}"] if saved else []

    def _recall(self) -> None:
        """Tell of the finished result, and clear what a kill just after it may have left."""
        for each in self._record.get("warnings", ()):
            if not each["on_opening"]:  # those have come again, if they still hold
                warn(each["message"], checkpoints.KINDS[each["kind"]])
        for each in filter(None, [*self._output.publications, self._saved]):
            each.tidy()
        with contextlib.suppress(OSError), self._checkpoint_store(""):
            logger.debug("Cleared any kept stages")
        self._summary.facts["unchanged"] = True
        self._check()
        self._summary.lines.append(f"{self._output.address} is up to date")

    def carry_out(self, options: ClusterOptions, connected: Callable[..., Any]) -> None:
        summary, fresh = self._summary, not self._is_finished()
        if fresh:
            for copy in self._copies:
                copy()
            self._compute(options, connected)
        else:
            self._recall()
        shown = ("options", "seed", "steps", "shape", "versions", "run_id")
        summary.facts |= {name: self._record.get(name) for name in shown}
        if self._report:
            self._report.write(fresh=fresh)


class _InputChanged(RunError):
    """What was computed may be of both the old values and the new."""
