"""A cost of an embedding that is a sum of squares over the graph, as LLE's and the Laplacian's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from dask_dimred.graph.knn import KnnGraph
from dask_dimred.numerics.blocks import Array, Block
from dask_dimred.storage.scratch import Files
from dask_dimred.storage.tables import Layout, Table, end_to_end, row_arrays, write_segment


@dataclass(frozen=True)
class QuadraticForm:
    """The form `y @ M @ y`, stored as the sparse B of `M = B.T @ B`.

    B has a column for each position, and a segment of rows for each batch of the graph. A row is
    a constraint: coefficients that sum to 0, under which an embedding should sum to 0 too.

    Attributes
    ----------
    square : bool
        Row i of B is the one constraint of position i, as in `I - W`. Then B itself is factorised.
    normalised : bool
        Eigenvectors are taken against the diagonal of M, and not against the identity.
    """

    table: Table
    n_rows: int
    square: bool = False
    normalised: bool = False

    @classmethod
    def of(cls, graph: KnnGraph, segments: Sequence[dict[str, Layout]], **kind: Any) -> Self:
        """Join what `write_constraints` gave for each batch of the graph."""
        return cls(Table(graph.table.files, end_to_end(segments)), graph.index.n_rows, **kind)

    @property
    def n_segments(self) -> int:
        return len(self.table.layouts["constraints_spans"].edges) - 1

    @property
    def entries(self) -> int:
        return self.table.layouts["constraints_values"].shape[0]

    def segment(self, number: int) -> Block:
        start, stop = self.table.layouts["constraints_spans"].edges[number : number + 2].tolist()
        if start == stop:
            return sp.csr_array((0, self.n_rows))
        return self.table.read_rows("constraints", self.n_rows, start, stop)


def write_constraints(
    files: Files, segment: int, n_rows: int, positions: Array, coefficients: Array
) -> dict[str, Layout]:
    """Store a batch's rows of B, from two arrays of shape (n_constraints, entries of each)."""
    starts = np.arange(0, positions.size + 1, positions.shape[1])
    block = sp.csr_array(
        (coefficients.ravel(), positions.ravel(), starts), (len(positions), n_rows)
    )
    return write_segment(files, segment, row_arrays("constraints", block))


def compacted(block: Block) -> tuple[Block, Array]:
    """Drop the empty columns of some constraints, and give the positions of the others."""
    positions, columns = np.unique(block.indices, return_inverse=True)
    shape = block.shape[0], positions.size
    return sp.csr_array((block.data, columns, block.indptr), shape), positions


def diagonal_of(block: Block) -> Array:
    """Give what some constraints add to the diagonal of M."""
    return np.bincount(block.indices, block.data**2, block.shape[1])
