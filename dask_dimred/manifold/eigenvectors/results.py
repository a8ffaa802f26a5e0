"""The fitted attributes of a method that embeds by bottom eigenvectors, and its warnings."""

from typing import Any, NamedTuple

import numpy as np

from dask_dimred.engine.compute.sampling import sample_indices
from dask_dimred.errors import warn
from dask_dimred.graph.components import ConnectedComponents
from dask_dimred.graph.embedding import EMBEDDING, Embedding
from dask_dimred.graph.knn import KnnGraph
from dask_dimred.manifold.eigenvectors.solver import Eigenvectors

_LARGE_ERROR = 1e-8
# A component that lives on a smaller share of the rows describes a flaw of the graph.
_LOCALISED = 0.005
# An embedding has collapsed if this share of the rows lies within so many standard deviations of
# one point.
_COLLAPSED, _NEAR, _ROWS_FOR_COLLAPSE = 0.8, 0.2, 1000


class Remedies(NamedTuple):
    """What to advise for each flaw, in a method's own parameters. None: it is no flaw there."""

    buried: str | None = "Drop repeated rows"
    localised: str = "Use a larger n_neighbors"
    collapsed: str = "Use a larger n_neighbors"
    inaccurate: str = "Use eigen_solver='landmark'"


def eigenmap_attributes(
    graph: KnnGraph, vectors: Eigenvectors, embedding: Embedding
) -> dict[str, Any]:
    return {
        "neighbourhood_": graph.search,
        "embedding_table_": embedding.table,
        "eigenvalues_": vectors.eigenvalues,
        "reconstruction_error_": float(vectors.eigenvalues.sum()),
        "eigen_solver_": vectors.solver,
        "recall_": graph.recall,
        "landmark_indices_": vectors.landmarks,
        "n_landmarks_": vectors.landmarks.size,
        "empty_features_": graph.index.metric.left_out,
    }


def report_flaws(
    graph: KnnGraph,
    components: ConnectedComponents,
    vectors: Eigenvectors,
    embedding: Embedding,
    remedies: Remedies = Remedies(),  # noqa: B008  (a tuple)
) -> None:
    """Warn of the first thing that spoils the embedding, since it causes those that follow."""
    n, groups = graph.index.n_rows, components.closed_groups
    rows_involved = embedding.squares**2 / embedding.fourths
    if components.count > 1:
        warn(
            f"{components}. Up to {components.count - 1:,} column(s) of the embedding only tell "
            "them apart. Use a larger n_neighbors, or embed each alone."
        )
    elif groups > 1:
        warn(
            f"{groups:,} groups of rows have all their neighbours among themselves, so up to "
            f"{groups - 1:,} component(s) only tell those apart. Use a larger n_neighbors, and "
            "drop repeated rows."
        )
    elif graph.n_buried and remedies.buried:
        warn(
            f"{graph.n_buried:,} rows have only copies of themselves as neighbours, which can "
            f"distort every component. {remedies.buried}."
        )
    elif (few := rows_involved < _LOCALISED * n).any():
        warn(
            f"The component(s) {np.flatnonzero(few).tolist()} (counting from 0) vary on few "
            f"rows, the narrowest on about {rows_involved.min():,.0f} of {n:,}, so they "
            f"show outliers or tight groups. {remedies.localised}."
        )
    elif (share := _share_at_one_point(embedding, n)) > _COLLAPSED:
        warn(
            f"The embedding has collapsed: {share:.0%} of the rows lie at nearly one point, so it "
            f"shows only outliers or tight groups. {remedies.collapsed}, or drop the rows that "
            "lie apart."
        )
    if vectors.error > _LARGE_ERROR:
        warn(
            f"The factorisation is accurate only to {vectors.error:.1g}, so the embedding may be "
            f"wrong. {remedies.inaccurate}."
        )


def _share_at_one_point(embedding: Embedding, n: int) -> float:
    """Give the share of some rows that lie close to their median."""
    scores = embedding.table.take(EMBEDDING, sample_indices(n, _ROWS_FOR_COLLAPSE, 0))
    squares = np.square(scores - np.median(scores, axis=0)) * (n / embedding.squares)
    return float((squares.mean(axis=1) < _NEAR**2).mean())
