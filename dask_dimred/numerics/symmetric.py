"""Summing `rows @ rows.T` over many tiles.

NumPy fills in the lower triangle after each product, which for a large result takes longer than the
product. So the sum is kept in panels from the diagonal on, and mirrored once.
"""

import numpy as np

from dask_dimred.numerics.blocks import Array, spans

_PANEL = 512
# A transposed copy of so many rows stays in the cache.
_STRIP = 64


def add_inner_products(total: Array, rows: Array) -> None:
    # New memory for each product would cost a page fault for every few hundred values.
    room = np.empty(min(_PANEL, len(rows)) * len(rows), rows.dtype)
    for panel in spans(len(rows), _PANEL):
        for others in (panel, slice(panel.stop, None)):
            sums = total[panel, others]
            sums += np.matmul(rows[panel], rows[others].T, room[: sums.size].reshape(sums.shape))


def mirrored(total: Array) -> Array:
    """Copy the upper triangle to the lower one, in place."""
    for strip in spans(len(total), _STRIP):
        corner = total[strip, strip]
        corner[:] = np.triu(corner) + np.triu(corner, 1).T
        total[strip.stop :, strip] = total[strip, strip.stop :].T
    return total
