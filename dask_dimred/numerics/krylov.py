"""Leading eigenpairs of a positive semi-definite matrix that is costly to apply."""

import numpy as np

from dask_dimred.numerics.blocks import Array

# The basis grows to this many blocks, and then shrinks to its best `_KEPT_BLOCKS`.
MAX_BLOCKS = 8
_KEPT_BLOCKS = 4


class BlockKrylov:
    """Block Krylov iteration, driven from outside: `propose`, apply the matrix, `accept`.

    Parameters
    ----------
    size : int
        The order of the matrix.
    eps : float
        The relative precision of the products that are handed to `accept`.
    rng : numpy.random.Generator
        Supplies the first block, and replaces directions that the iteration has used up.

    Attributes
    ----------
    values, coordinates : ndarray
        The Ritz pairs: the eigenpairs within the `basis`, largest first, as coordinates in it.
    """

    def __init__(self, size: int, eps: float, rng: np.random.Generator) -> None:
        self._eps, self._rng = eps, rng
        self.basis = np.empty((size, 0))
        self._image = np.empty((size, 0))
        self._projected = np.empty((0, 0))
        self._frontier = np.empty((size, 0))
        self.values, self.coordinates = np.empty(0), np.empty((0, 0))

    @property
    def complete(self) -> bool:
        """Whether the basis spans the whole space, so that the answer is exact."""
        return self.basis.shape[1] == self.basis.shape[0]

    def propose(self, width: int) -> Array:
        """Give up to `width` orthonormal vectors that are orthogonal to the basis."""
        size, used = self.basis.shape
        wanted = min(width, size - used)
        block = self._frontier[:, :wanted]
        fresh = self._rng.standard_normal((size, wanted - block.shape[1]))
        block = np.hstack([block, fresh])
        for _ in range(2):  # one round of Gram-Schmidt leaves too much behind
            block = np.linalg.qr(block - self.basis @ (self.basis.T @ block))[0]
        if used + wanted > MAX_BLOCKS * width:
            self._restart(_KEPT_BLOCKS * width)
        return block

    def accept(self, block: Array, image: Array) -> None:
        """Take in the matrix times the block that `propose` gave."""
        self.basis = np.hstack([self.basis, block])
        self._image = np.hstack([self._image, image])
        border = self.basis.T @ image
        old = self._projected.shape[0]
        corner = (border[old:] + border[old:].T) / 2
        self._projected = np.block([[self._projected, border[:old]], [border[:old].T, corner]])
        values, coordinates = np.linalg.eigh(self._projected)
        self.values, self.coordinates = values[::-1].clip(0), coordinates[:, ::-1]

        # Directions at the level of rounding would make the result depend on the chunking.
        outside, strengths, _ = np.linalg.svd(image - self.basis @ border, full_matrices=False)
        self._frontier = outside[:, strengths > self._eps * strengths[0]]

    def _restart(self, keep: int) -> None:
        best, values = self.coordinates[:, :keep], self.values[:keep]
        self.basis, self._image = self.basis @ best, self._image @ best
        self._projected = np.diag(values)

    @property
    def noise(self) -> float:
        """The size below which rounding hides an eigenvalue or a residual."""
        return float(8 * self._eps * self.values[0])

    def judge(self, k: int, tol: float) -> tuple[Array, bool]:
        """Give `|A v - value * v| / value` for k Ritz pairs, and whether to stop.

        A pair is finished when it meets `tol`, or when its misfit is lost in rounding. `tol` is
        held against the height of a value above the lowest: in a nearly flat spectrum any vector
        has a small misfit, while a larger eigenvalue may still be unseen.
        """
        leading, values = self.coordinates[:, :k], self.values[:k]
        misfit = np.linalg.norm(self._image @ leading - self.basis @ leading * values, axis=0)
        allowed = np.maximum(tol * (values - self.values[-1]), self.noise)
        finished = self.complete or bool(np.all(misfit <= allowed))
        residuals = np.divide(misfit, values, out=np.zeros_like(values), where=values > self.noise)
        return residuals, finished

    def estimate(self, k: int) -> tuple[Array, Array]:
        """Give k eigenvalues, and their vectors as rows, from the Nystrom approximation.

        `(A K) inv(K.T A K) (A K).T` lies between the Ritz approximation and `A` itself, so it
        gains half an iteration for no further product. Ritz values that are lost in rounding
        cannot be divided by; those pairs enter as they are.
        """
        values, coordinates = self.values, self.coordinates
        sound = values > 10 * self.noise
        root = np.hstack(
            [
                self._image @ (coordinates[:, sound] / np.sqrt(values[sound])),
                self.basis @ (coordinates[:, ~sound] * np.sqrt(values[~sound])),
            ]
        )
        vectors, singular, _ = np.linalg.svd(root, full_matrices=False)
        return singular[:k] ** 2, vectors[:, :k].T
