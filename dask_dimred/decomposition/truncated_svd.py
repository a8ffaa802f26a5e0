"""Truncated singular value decomposition."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dask_dimred.decomposition.linear import LinearReduction, Variant
from dask_dimred.decomposition.solvers.problem import Spectrum
from dask_dimred.engine.compute.maps import project_rows


class TruncatedSVD(LinearReduction):
    """The leading singular vectors of the data as they are, with no centring.

    Parameters
    ----------
    n_components : int, float or None, default=2
        A count, the fraction of the variance to reach, or None for all.
    algorithm : {"auto", "covariance_eigh", "gram", "randomized", "full"}, default="auto"
        The solvers of `PCA`, with the same passes and memory.
    tol, max_iter, random_state
        For the randomized solver, as in `PCA`.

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
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    @property
    def _variant(self) -> Variant:
        return Variant("algorithm", self.algorithm)

    def _conclude(self, found: Spectrum) -> dict[str, Any]:
        variance = found.spreads / found.moments.count
        return super()._conclude(found) | {"explained_variance_": variance}

    def transform(self, X: Any) -> Any:
        """Project rows on the components, in one pass.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples, n_components)
            A lazy dask array for dask or Zarr input, and otherwise NumPy.
        """
        matrix = self._new_rows(X)
        weights = np.array(self.components_.T, np.float64, order="C")
        return project_rows(matrix, "svd-transform", self.empty_features_, weights=weights)

    def inverse_transform(self, X: Any) -> Any:
        """Map scores back to the features. Those that were left out come back as NaN.

        Parameters
        ----------
        X : array of shape (n_samples, n_components)

        Returns
        -------
        array of shape (n_samples, n_features)
            A lazy dask array for dask or Zarr input, and otherwise NumPy.
        """
        check_is_fitted(self)
        offset = np.zeros(self.n_features_in_)
        offset[self.empty_features_] = np.nan
        return self._from_scores(X, weights=self.components_.astype(np.float64), offset=offset)
