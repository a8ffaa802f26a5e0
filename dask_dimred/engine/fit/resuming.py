"""Checkpoints for a fit from Python, under the setting `dimred.resume`.

A command knows its input by the files that it opened. An array may come from any graph, so here it
is known by its values.
"""

import contextlib
import copy
import warnings
from collections.abc import Callable
from typing import Any

from dask_dimred import settings
from dask_dimred.cluster.budget import Budget, current_budget
from dask_dimred.cluster.workers import check_cluster
from dask_dimred.engine.compute import stages
from dask_dimred.engine.compute.digests import OpaqueError, digest_of
from dask_dimred.engine.compute.sampling import resolve_seed
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.stored import StoredMatrix
from dask_dimred.engine.fit import checkpoints
from dask_dimred.engine.fit.checkpoint_store import CheckpointStore, user
from dask_dimred.engine.fit.provenance import versions
from dask_dimred.errors import QualityWarning, ScratchError, heard, warn

# A block is in memory several times while it is read.
_BLOCKS_IN_A_TASK = 8


def _identify(matrix: Matrix, budget: Budget) -> str:
    """Hash the values, the targets, and whatever else a fit goes by."""
    data, source, chunks = matrix.data, matrix.source, None
    if isinstance(data, StoredMatrix):
        nbytes = min(settings.block_size(), budget.task // _BLOCKS_IN_A_TASK)
        blocks = data.chunk_edges(patches=False)[0].grown("any", nbytes)
        chunks = list(map(repr, (data.finest.heights, data.finest.widths)))
        data = data.to_dask((blocks.heights, blocks.widths))
    meaning = matrix.weights, matrix.gaps, source.prepared, source.weighted, source.rescaled
    return digest_of([data, matrix.targets, chunks, meaning, settings.largest_block(), versions()])


def _check_fits(estimator: Any, matrix: Matrix, budget: Budget) -> None:
    """Refuse what cannot fit before the pass that identifies it."""
    with (
        warnings.catch_warnings(action="ignore", category=QualityWarning),  # the fit warns
        matrix.with_data(matrix.data) as untouched,
        contextlib.suppress(ScratchError),  # only the fit knows what room its kept stages take
    ):
        stages.check_stages(estimator._foresee(untouched, budget).stages, budget)


def resumed(
    estimator: Any, matrix: Matrix, given: dict[str, Any], fit: Callable[[Any], dict[str, Any]]
) -> dict[str, Any]:
    """Give what `fit(estimator)` does, and carry on from the stages of an earlier try."""
    name, twin = type(estimator).__name__, copy.copy(estimator)
    if (state := getattr(twin, "random_state", None)) is not None:
        twin.random_state = resolve_seed(state)
    try:
        parameters = digest_of([twin.get_params(), given])
    except OpaqueError as error:
        warn(
            f"This {name} keeps no stages, although dimred.resume is set: {error}, which cannot "
            "be compared with that of an earlier try. To resume, give only numbers, text and "
            "arrays.",
            UserWarning,
        )
        return fit(twin)
    if draws := state is None and hasattr(twin, "random_state"):
        twin.random_state = resolve_seed(None)  # the first draw, as in a fit that keeps no stages
    if matrix.lazy:
        check_cluster(matrix.source.inputs)
    budget = current_budget(lazy=matrix.lazy, threaded=twin._threaded)
    if matrix.lazy and matrix.n_rows is not None:
        _check_fits(twin, matrix, budget)
    # The steps of a pipeline share the run's name, and must not clear each other's stages.
    place = digest_of([user(), settings.resume(), name, matrix.n_features])
    store = CheckpointStore(place, digest_of([parameters, _identify(matrix, budget)]))
    own = checkpoints.Checkpointer()
    with own.keeping(store), heard(own.note):
        if draws:
            twin.random_state = own.agreed("seed", twin.random_state, lambda _: True)
        fitted = fit(twin)
        if own.store:
            store.hand_over(fitted)
    return fitted
