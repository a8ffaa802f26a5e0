"""Neighbour searches, each to be run in a process of its own by `measure.isolated`.

This library starts from the store, and its peers from memory. All are warmed up on a few rows, and
use every core. Each gives the indices of the rows `sample`.
"""

from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
import zarr

from benchmarks import images
from benchmarks.measure import timed

K = 15
_WARM_UP = 5000
Result = dict[str, Any]


def ours(store: str, sample: Sequence[int], **options: Any) -> Result:
    import dask_dimred as ddr

    search = ddr.NearestNeighbors(K, random_state=0, **options)

    def work(X: da.Array) -> np.ndarray:
        return dask.compute(*search.fit(X).kneighbors())[1]

    X = ddr.open_matrix(store)
    for algorithm in [options["algorithm"]] if "algorithm" in options else ["partition", "graph"]:
        search.set_params(algorithm=algorithm)
        work(X[:_WARM_UP])
    search.set_params(algorithm=options.get("algorithm", "auto"))
    seconds, indices = timed(lambda: work(ddr.open_matrix(store)))
    setting = f"{search.algorithm_}, {search.n_probes_} probes, {search.index_.n_segments} segments"
    found = {"indices": indices[sample].tolist(), "reported": search.recall_}
    return {"seconds": seconds, "setting": setting, **found}


def nn_descent(store: str, sample: Sequence[int], effort: int) -> Result:
    from pynndescent import NNDescent

    def work(X: np.ndarray) -> np.ndarray:
        return NNDescent(X, n_neighbors=effort, random_state=0, n_jobs=-1).neighbor_graph[0]

    X = zarr.open_array(store, mode="r")[:]
    work(X[:_WARM_UP])
    seconds, indices = timed(lambda: work(X))
    found = indices[sample, : K + 1].tolist()
    return {"seconds": seconds, "setting": f"{effort} candidates", "indices": found}


def rinnd(store: str, sample: Sequence[int], effort: int) -> Result:
    from rinnd import RINND

    def work(X: np.ndarray) -> np.ndarray:
        return RINND(X, n_neighbors=effort, graph_only=True, random_state=0).neighbor_graph[0]

    X = zarr.open_array(store, mode="r")[:]
    work(X[:_WARM_UP])
    seconds, indices = timed(lambda: work(X))
    found = indices[sample, :K].tolist()  # its graph leaves the row itself out
    return {"seconds": seconds, "setting": f"{effort} candidates", "indices": found}


def hnsw(store: str, sample: Sequence[int], effort: int) -> Result:
    import faiss

    def work(X: np.ndarray) -> np.ndarray:
        index = faiss.IndexHNSWFlat(X.shape[1], 32)
        index.add(X)
        index.hnsw.efSearch = effort
        return index.search(X, K + 1)[1]

    X = zarr.open_array(store, mode="r")[:]
    work(X[:_WARM_UP])
    seconds, indices = timed(lambda: work(X))
    found = indices[sample].tolist()
    return {"seconds": seconds, "setting": f"M 32, efSearch {effort}", "indices": found}


def our_classifier(training: str, test: str, **options: Any) -> Result:
    import dask_dimred as ddr

    y, split = images.labels(), images.N_TRAINING
    model = ddr.KNeighborsClassifier(5, algorithm="partition", random_state=0)
    few = ddr.open_matrix(test)[:_WARM_UP]
    model.fit(few, y[:_WARM_UP]).score(few, y[:_WARM_UP])
    model.set_params(**{"algorithm": "auto", **options})

    def work() -> float:
        model.fit(ddr.open_matrix(training), y[:split])
        return model.score(ddr.open_matrix(test), y[split:])

    seconds, score = timed(work)
    indices = model.kneighbors(ddr.open_matrix(test))[1].compute().tolist()
    return {"seconds": seconds, "score": score, "indices": indices, "reported": model.recall_}


def their_classifier(training: str, test: str) -> Result:
    from sklearn.neighbors import KNeighborsClassifier

    X, new = (zarr.open_array(store, mode="r")[:] for store in (training, test))
    y, split, model = images.labels(), images.N_TRAINING, KNeighborsClassifier(5)
    model.fit(X[:_WARM_UP], y[:_WARM_UP]).predict(new[:100])
    seconds, score = timed(lambda: model.fit(X, y[:split]).score(new, y[split:]))
    return {"seconds": seconds, "score": score}


# These run as `python -c`, so that the imports of this module do not count.
FIRST_SEARCH = """
import dask_dimred as ddr, numpy
X = numpy.random.default_rng(0).random((5000, 3), numpy.float32)
assert ddr.NearestNeighbors(algorithm="partition").fit(X).kneighbors()[1].shape == (5000, 5)
"""
THEIR_IMPORT = "import pynndescent"
