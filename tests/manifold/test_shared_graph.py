"""The one copy of a graph that the threads of a process share."""

import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.testing import assert_array_equal

from dask_dimred.graph.symmetric import WholeGraph
from dask_dimred.storage.scratch import Scratch
from dask_dimred.storage.tables import Table


def two_rows(length):
    arrays = {"degrees": [1, 1], "targets": [1, 0], "lengths": [length, length]}
    return Table(Scratch(), {}).extended({f"both_{k}": np.array(v) for k, v in arrays.items()})


def adjacency(table):
    return WholeGraph(table).adjacency


def test_a_handle_keeps_the_graph_and_travels_without_it():
    whole = WholeGraph(two_rows(3.0))
    before, held = pickle.dumps(whole), weakref.ref(whole.adjacency.lengths)
    assert held() is not None
    assert pickle.dumps(whole) == before
    del whole
    assert held() is None


def test_threads_share_a_graph_until_the_last_lets_go():
    table = two_rows(3.0)
    copies = [pickle.loads(pickle.dumps(table)) for _ in range(4)]  # as tasks get it
    with ThreadPoolExecutor(4) as pool:
        graphs = list(pool.map(adjacency, copies))
    assert len({id(array) for graph in graphs for array in graph}) == 3
    assert_array_equal(graphs[0].starts, [0, 1, 2])
    assert_array_equal(adjacency(two_rows(5.0)).lengths, [5, 5])
    held = [weakref.ref(array) for array in graphs[0]]
    del graphs
    assert all(reference() is None for reference in held)
