"""How well an embedding keeps the structure of its data.

Each measure is exact on up to `sample_size` rows. On more, it is estimated from that many, each
compared with all rows, and `Score.standard_error` says how well.
"""

from dask_dimred.metrics.measures import (
    continuity,
    knn_accuracy,
    neighborhood_preservation,
    stress,
    trustworthiness,
)
from dask_dimred.metrics.score import Score

__all__ = [
    "Score",
    "continuity",
    "knn_accuracy",
    "neighborhood_preservation",
    "stress",
    "trustworthiness",
]
