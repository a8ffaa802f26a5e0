"""The handwritten digits that ship with scikit-learn (UCI, E. Alpaydin and C. Kaynak)."""

from pathlib import Path

import numpy as np
import zarr
from sklearn.datasets import load_digits

_CHUNK = 256


def write(path: Path, seed: int) -> None:
    """Store `images` of 8 x 8 pixels, and the `digit` that each shows.

    There are no others, so a seed above 0 adds a little noise to the same images.
    """
    digits = load_digits()
    images = digits.images
    if seed:
        images = (images + np.random.default_rng(seed).normal(size=images.shape)).clip(0, 16)
    group = zarr.create_group(path, attributes={"source": "UCI, E. Alpaydin and C. Kaynak"})
    arrays = {"images": (images, ["sample", "y", "x"]), "digit": (digits.target, ["sample"])}
    for name, (values, dimensions) in arrays.items():
        chunks = (_CHUNK, *values.shape[1:])
        group.create_array(name, data=values, chunks=chunks, dimension_names=dimensions)
