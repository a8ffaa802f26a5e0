"""Truncated singular value decomposition."""

from typing import Any

import numpy as np

from dask_dimred.decomposition.linear import LinearReduction, Variant
from dask_dimred.decomposition.solvers.problem import Spectrum
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.extent import Extent


class TruncatedSVD(LinearReduction):
    """The leading singular vectors of the data as they are, with no centring.

    Parameters
    ----------
    n_components : int, float or None, default=2
        A count, the fraction of the variance to reach, or None for all.
    algorithm : {"auto", "covariance_eigh", "gram", "randomized", "full", "arpack"}, default="auto"
        The solvers of `PCA`, with the same passes and memory.
    tol, max_iter, random_state, n_oversamples, power_iteration_normalizer
        For the randomized solver, as in `PCA`.
    n_iter : int or "auto", default="auto"
        The randomized solver is at least as accurate as this many power iterations. It is what
        `PCA` calls `iterated_power`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        In order of singular value. Those beyond the rank of the data are zero.
    singular_values_ : ndarray of shape (n_components,)
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components,)
        The variance of each score, and its share of the data's. They need not decrease.
    algorithm_ : str
        The solver that ran.
    n_components_, n_samples_, n_features_in_, feature_names_in_, empty_features_
        As in `PCA`.
    n_passes_, residual_, n_iter_, seed_
        As in `PCA`.

    Examples
    --------
    >>> import scipy.sparse as sp
    >>> X = sp.diags_array([4.0, 3.0, 2.0, 1.0])
    >>> TruncatedSVD(n_components=2).fit(X).singular_values_.round(6)
    array([4., 3.])
    """

    def __init__(
        self,
        n_components: int | float | None = 2,
        *,
        algorithm: str = "auto",
        tol: float = 0.01,
        max_iter: int = 30,
        random_state: Any = None,
        n_iter: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_iter = n_iter
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer

    @property
    def _variant(self) -> Variant:
        return Variant("algorithm", self.algorithm, "n_iter", self.n_iter)

    def _conclude(self, found: Spectrum) -> dict[str, Any]:
        variance = found.spreads / found.moments.count
        return super()._conclude(found) | {"explained_variance_": variance}

    def _extent(self) -> Extent | None:
        """Measure from the origin: what the components hold, and the variance that they leave."""
        held, share = self.explained_variance_.sum(), self.explained_variance_ratio_.sum()
        total = (self.singular_values_**2).sum() / self.n_samples_ + held / (share or 1) - held
        return Extent.of(self.n_samples_, np.zeros(self.n_features_in_), total, None)

    def _to_scores(self) -> dict[str, Array]:
        return {"weights": np.array(self.components_.T, np.float64, order="C")}

    def _to_features(self) -> dict[str, Array]:
        offset = np.zeros(self.n_features_in_)
        offset[self.empty_features_] = np.nan
        return {"weights": self.components_.astype(np.float64), "offset": offset}
