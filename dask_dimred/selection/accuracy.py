"""The accuracy of nearest neighbours in one fold, for several dimensions and several k."""

from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from dask_dimred import settings
from dask_dimred.cluster.shared_tables import as_array
from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.targets import TARGETS
from dask_dimred.engine.fit.provenance import steps_of
from dask_dimred.graph.embedding import EMBEDDING, keep_embedding
from dask_dimred.methods import method_of
from dask_dimred.neighbors.answers import winners
from dask_dimred.neighbors.classifier import KNeighborsClassifier
from dask_dimred.numerics.blocks import Array
from dask_dimred.storage.scratch import new_files


def _kept(scores: Any) -> Any:
    """Write lazy scores to scratch, so that no search goes back to the store for them."""
    if not isinstance(scores, da.Array):
        return scores
    scores = scores.rechunk({1: -1})
    blocks = [(TaskRef((scores.name, at, 0)),) for at in range(scores.numblocks[0])]
    tasks = for_each("fold-scores", np.broadcast_arrays, blocks, scores.dask)
    table = keep_embedding(tasks, new_files(lazy=True), lazy=True)
    return as_array(table, EMBEDDING, settings.block_size())


def fold_accuracy(
    reducer: Any,
    training: tuple[Any, Any],
    test: tuple[Any, Any],
    dimensions: Sequence[int],
    ks: Sequence[int],
    seed: int,
) -> Array:
    """Fit the reducer, and score the first columns of its result. Each takes one search."""
    # UMAP would warn of labels that it does not use.
    supervised = any(method_of(step).needs == "labels" for step in steps_of(reducer))
    scores = _kept(reducer.fit_transform(training[0], training[1] if supervised else None))
    queries, truth = dask.compute(reducer.transform(test[0]), test[1])
    accuracy = []
    for count in dimensions:
        search = KNeighborsClassifier(max(ks), random_state=seed).fit(
            scores[:, :count], training[1]
        )
        own = queries[:, :count]
        ids = search.kneighbors(da.from_array(own) if search.targets_.lazy else own)[1]
        codes = search.targets_.take(TARGETS, np.asarray(ids))
        won = [winners(codes[:, :k], np.ones((len(codes), k)))[:, 0] for k in ks]
        accuracy.append([(search.classes_[each] == truth).mean() for each in won])
    return np.array(accuracy)
