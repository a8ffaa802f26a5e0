"""The work of `neighbors` with a saved index: searching it, or adding the rows of new stores."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from dask_dimred.cli.inputs import Data
from dask_dimred.cli.job import PREPROCESSING, SEARCH, Input, Job
from dask_dimred.cli.neighbours import write_neighbours
from dask_dimred.cli.outputs import Destination, publication
from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.fit.estimator import check_before_transform
from dask_dimred.engine.fit.provenance import steps_of
from dask_dimred.errors import InputError, RunError, warn
from dask_dimred.io.fingerprint import digest, fingerprint
from dask_dimred.io.inputs import Opened, open_roots
from dask_dimred.io.interim import KEEP_ROWS, kept_rows
from dask_dimred.io.locations import open_input
from dask_dimred.io.matrix import as_dask
from dask_dimred.io.parquet.files import File
from dask_dimred.io.parquet.store import ParquetStore
from dask_dimred.io.watching import watching
from dask_dimred.methods import method_of
from dask_dimred.persistence import models
from dask_dimred.planning.costs import RunPlan, StageCost
from dask_dimred.planning.forecast import forecast_addition
from dask_dimred.planning.new_rows import forecast_results
from dask_dimred.storage import stores, urls


def _recorded(address: str, part: Opened) -> str:
    return stores.join_keys(urls.as_recorded(address), part.node.path)


def _files_of(part: Opened) -> dict[str, File]:
    """Give the Parquet files of an array, each by the address that it has when opened alone."""
    files = part.store.table.files if isinstance(part.store, ParquetStore) else []
    return {
        _recorded(file.label if file.stored.remote else os.path.realpath(file.label), part): file
        for file in files
    }


def states_of(parts: Sequence[Opened]) -> dict[str, str]:
    """Give the address of each array that is indexed, and a digest of its listing.

    Each file of Parquet counts as an array, so that a folder and a pattern for it agree.
    """
    states: dict[str, str] = {}
    for part in parts:
        files = {at: digest(file.stored.stamp) for at, file in _files_of(part).items()}
        whole = _recorded(stores.address(part.store), part)
        states |= files or {whole: fingerprint([(part.store, part.node)])}
    return states


def _checksum(file: File) -> str:
    with file.stored.opened() as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def checksums_of(parts: Sequence[Opened]) -> dict[str, str]:
    """Have the workers read each Parquet file that is on a disk, to know it if it comes again.

    In a bucket the listing tells that, by the ETag.
    """
    files = {at: own for part in parts for at, own in _files_of(part).items()}
    files = {at: own for at, own in files.items() if not own.stored.remote}
    found = for_each("checksum-files", _checksum, list(zip(files.values())))
    return dict(zip(files, found.run(lazy=True), strict=True)) if files else {}


class _WithIndex:
    """Has the attributes of `Fitting`. The model is a search, or a pipeline that ends in one."""

    searches, predicts, learns_from_labels = True, False, False
    data: Data

    def __init__(self, job: Job, place: str) -> None:
        self._job, options = job, job.storage_options_for("model")
        self._store, self._root = open_input(place, options)
        self._address = stores.address(self._store)
        with watching():  # its identity stands for it
            self.request: dict[str, Any] = {"model_id": self._identity()}
            self.model = models.load_model(place, storage_options=options)
        self._search = steps_of(self.model)[-1]
        if method_of(self._search).name != SEARCH:
            raise InputError(
                f"{self._address} holds a {type(self._search).__name__}, and no index. Give one "
                "that `neighbors --model` saved."
            )

    def _identity(self) -> str:
        return models.identity_of(self._store, self._root)

    def _open(self, job: Job) -> None:
        self.data = Data.open(job, self.model)
        self.source = self.data.rows.source
        check_before_transform(self.model, as_dask(self.data.rows))

    def _reduced(self, X: Any) -> Any:
        for step in steps_of(self.model)[:-1]:
            X = step.transform(X)
        return X

    @property
    def _shortens(self) -> bool:
        return not all(method_of(step).keeps_features for step in steps_of(self.model)[:-1])

    def _rows(self) -> Any:
        """Give the rows for the search, which reads them twice."""
        X = self._reduced(as_dask(self.data.rows))
        return kept_rows(X) if self._shortens else X


class Searching(_WithIndex):
    def __init__(self, job: Job) -> None:
        assert job.model is not None
        (step,), usual = job.steps, Input()
        fixed = [at for at in PREPROCESSING if getattr(job.input, at) != getattr(usual, at)]
        fixed += [*step.extras, *(step.parameters.keys() - {"n_neighbors", "radius"})]
        if fixed:
            raise InputError(f"A saved index has its own `{fixed[0]}`. Leave that out.")
        if job.output.in_place or job.output.model or job.input.query:
            raise InputError(
                "A saved index is searched for the rows of INPUT, and the result goes to OUTPUT. "
                "Leave out --in-place, --model and --query."
            )
        super().__init__(job, job.model)
        self.model_home = self._address
        self._search.set_params(**step.parameters)
        self.request |= dict(step.parameters)
        self._open(job)
        from dask_dimred.neighbors.base import check_neighbour_count, check_radius

        if job.radius is None:
            check_neighbour_count(self._search.n_neighbors, self._search.n_samples_fit_)
        else:
            check_radius(job.radius, self._search.effective_metric_)

    def foresee(self) -> None:
        """Building the search checks its memory."""

    def plan(self) -> RunPlan:
        def distances(X: Any) -> Any:
            return self._search.kneighbors(self._reduced(X))[0]

        return forecast_results(self.model, distances, self.data.rows)

    def run(self, output: Destination, check: Callable[[], None]) -> str:
        queries = self._rows()
        self._search.calibrate(queries)
        check()
        count, told = write_neighbours(self._search, queries, self.source, self._job.radius, output)
        self.shape = (len(queries), count)
        return told


class Growing(_WithIndex):
    """`indexed` has the states of the arrays in the index, and `checksums` those of some files.

    It `adds` if any other array is given.
    """

    model_home = None

    @staticmethod
    def record_for(job: Job) -> dict[str, Any] | None:
        """Give the record of the index that a job adds to, or None if there is none yet."""
        record, whole = publication(job, "model", models.KIND, []).earlier()
        return record if record or whole else None

    def __init__(self, job: Job) -> None:
        assert job.output.model is not None
        super().__init__(job, job.output.model)
        self._check_same_steps()
        record = self.record_for(job) or {}
        self.indexed: dict[str, str] = record.get("indexed", {})
        self.checksums: dict[str, str] = record.get("checksums", {})
        if not self.indexed:
            warn(f"{self._address} does not record which stores it holds, so all are taken as new.")
        given = list(filter(self._has_rows, job.input.stores)) or job.input.stores
        new = [each for location in given for each in self._new_in(location)]
        self.adds = bool(new)
        self._open(replace(job, input=replace(job.input, stores=new or given[-1:])))

    def _check_same_steps(self) -> None:
        saved = steps_of(self.model)
        if [step.method for step in self._job.steps] != list(map(method_of, saved)):
            raise InputError(f"{self._address} was made by other steps. Give the same ones.")
        recipe = saved[0].preprocessing_
        for name in PREPROCESSING:
            asked, kept = getattr(self._job.input, name), getattr(recipe, name, None)
            if asked in (getattr(Input, name), "none"):
                continue
            if not (recipe and name in recipe.steps):
                fact = f"without `{name}`"
            elif isinstance(kept, str | int | float) and kept != asked:
                fact = f"with {name}={kept!r}, not {asked!r}"
            else:  # of masks and weights it keeps the values, and not where they came from
                continue
            raise InputError(
                f"{self._address} was built {fact}, and new rows are prepared as its first were. "
                "Leave that out, or save a new index elsewhere."
            )
        for step, estimator in zip(self._job.steps, saved, strict=True):
            known = estimator.get_params()
            for name, value in {**step.parameters, **step.extras}.items():
                if known.get(name) != value:
                    raise InputError(
                        f"{self._address} has {name}={known.get(name)!r}, which adding rows cannot "
                        f"change to {value!r}. Leave that out, or save a new index elsewhere."
                    )

    def _has_rows(self, location: str) -> bool:
        """A night without rows leaves a Parquet file all the same."""
        ((store, _),) = open_roots(location, self._job.storage_options_for("input"))
        return not isinstance(store, ParquetStore) or bool(store.table.n_rows)

    def _new_in(self, location: str) -> list[str]:
        """Give a store if the index lacks it, or the files that a folder of Parquet has gained."""
        job = replace(self._job, input=replace(self._job.input, stores=[location]))
        with watching():
            parts = Data.open(job, self.model).parts
            states = states_of(parts)
        files = _files_of(parts[0])
        for at, state in states.items():
            if self.indexed.get(at, state) != state:
                self._check_same_bytes(at, files.get(at))
                self.indexed[at] = state
        if any(file.name for file in files.values()):
            # A folder that is written anew has the old rows in files of other names.
            folder = urls.as_recorded(stores.address(parts[0].store)).rstrip("/") + "/"
            if gone := [at for at in self.indexed if at.startswith(folder) and at not in files]:
                raise InputError(
                    f"{gone[0].removesuffix(f'/{parts[0].node.path}')} is gone from its folder, "
                    f"and its rows are in {self._address}. If another file has them now, they "
                    "would be added twice, so save a new index. If it was only deleted, give the "
                    f"folder's files as a pattern, such as '{folder}*.parquet'."
                )
        if states.keys().isdisjoint(self.indexed):
            return [location]
        folder = location.rstrip("/")
        return [f"{folder}/{file.name}" for at, file in files.items() if at not in self.indexed]

    def _check_same_bytes(self, address: str, file: File | None) -> None:
        """Let an array whose listing has changed pass only if it is the same file as before."""
        known = self.checksums.get(address)
        if file and known and _checksum(file) == known:
            return
        fact = (
            "other contents. Put the earlier file back, or"
            if known
            else "another size or modification time. If it only came again, leave it out, or"
        )
        raise InputError(
            f"{file.label if file else address} has changed since its rows were added to "
            f"{self._address}: it has {fact} move it where no pattern matches it. The index keeps "
            "its earlier rows. To replace those, save a new index."
        )

    def foresee(self) -> None:
        """The addition checks its stages, which depend on the parts that it merges."""

    def plan(self) -> RunPlan:
        if not self.adds:
            return RunPlan("", (f"{self._address} is up to date, so a run would do nothing",), ())
        X = self._reduced(as_dask(check_before_transform(self.model, as_dask(self.data.rows))))
        before: list[StageCost] = []
        if self._shortens:
            *before, last = forecast_results(self.model, self._reduced, self.data.rows).stages
            before.append(replace(last, name=KEEP_ROWS, scratch=last.scratch + int(X.nbytes)))
        return forecast_addition(self._search, X, before)

    def run(self, output: Destination, check: Callable[[], None]) -> str:
        # This run has claimed the place by now, but had not when it loaded the index.
        if self._identity() != self.request["model_id"]:
            raise RunError(f"Another run has changed {self._address} meanwhile. Run again.")
        rows, search = self._rows(), self._search
        search.partial_fit(rows)
        check()
        self.shape = (search.n_samples_fit_, search.n_neighbors)
        quality = method_of(search).headline(search)
        return f"{search.n_samples_fit_:,} rows, of which {len(rows):,} are new ({quality})"
