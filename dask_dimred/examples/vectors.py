"""Simulated embedding vectors of one night's documents, as a Parquet file."""

from pathlib import Path

import numpy as np

from dask_dimred.io.parquet.files import arrow

_ROWS, _FEATURES = 3000, 128
_TOPICS = ("arts", "health", "law", "science", "sport", "travel")
# Real embeddings vary in far fewer directions than they have numbers.
_DIRECTIONS = 24
# Notices come again every night. Reposts repeat another document of their own night.
_NOTICES, _REPOSTS = 10, 40


def write(path: Path, seed: int) -> None:
    """Write the columns `doc_id`, `topic` and `vector`. The vectors have a length of 1."""
    pa, pq = arrow(), arrow("parquet")
    # The second number keeps what all nights share apart from the night of any seed.
    always, tonight = np.random.default_rng([0, 1]), np.random.default_rng([seed, 2])
    centres = always.normal(size=(len(_TOPICS), _DIRECTIONS))
    directions = always.normal(size=(_DIRECTIONS, _FEATURES))

    def documents(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        topics = rng.integers(len(_TOPICS), size=count)
        meanings = centres[topics] + 0.7 * rng.normal(size=(count, _DIRECTIONS))
        return topics, meanings @ directions + rng.normal(size=(count, _FEATURES))

    topics, vectors = documents(_ROWS, tonight)
    chosen = tonight.permutation(_ROWS)[: _NOTICES + 2 * _REPOSTS]
    notices, originals, reposts = np.split(chosen, [_NOTICES, _NOTICES + _REPOSTS])
    topics[notices], vectors[notices] = documents(_NOTICES, always)
    topics[reposts], vectors[reposts] = topics[originals], vectors[originals]
    vectors += 0.1 * tonight.normal(size=vectors.shape)  # so that no copy is exact
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)

    columns = {
        "doc_id": [f"doc-{seed}-{row:04d}" for row in range(_ROWS)],
        "topic": [_TOPICS[topic] for topic in topics],
        "vector": pa.FixedSizeListArray.from_arrays(vectors.astype(np.float32).ravel(), _FEATURES),
    }
    pq.write_table(pa.table(columns), path)
