"""Kernel PCA by Nyström's method: landmarks, their kernel, principal axes. See `_plan`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.grid import Grid
from dask_dimred.engine.compute.sampling import resolve_seed
from dask_dimred.engine.compute.stages import Plan, Stage
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.fit.estimator import Estimator
from dask_dimred.errors import InputError, warn
from dask_dimred.manifold import nystrom
from dask_dimred.manifold.classical_scaling import report_null_components
from dask_dimred.manifold.landmarks import (
    Landmarks,
    check_landmarks,
    choose_landmarks,
    plan_landmarks,
)
from dask_dimred.manifold.nystrom import LandmarkKernel, PrincipalAxes, Projection, principal_axes
from dask_dimred.numerics.blocks import Array, Block
from dask_dimred.numerics.extent import Extent
from dask_dimred.numerics.manifold.scaling import double_centred
from dask_dimred.numerics.manifold.similarity import (
    KERNELS,
    Comparer,
    Similarity,
    distances,
    for_blocks,
)
from dask_dimred.numerics.search.metric import resolve_metric
from dask_dimred.parameters import check_choice, check_count, is_number, require

_USUAL_LANDMARKS = 1000
_ROWS_FOR_GAMMA = 300
_POOR_CAPTURE = 0.25
# A kernel function that rounds to float32 leaves negative eigenvalues of a smaller share.
_INDEFINITE = 1e-5
_FADING, _ROWS_FOR_WIDTH = ("rbf", "laplacian"), 100
# A kernel is nearly constant if a usual pair's value is within this of 1, and nearly the identity
# if a usual row's values with all other rows sum to less than this.
_NEARLY_CONSTANT, _NEARLY_IDENTITY = 1e-3, 0.1


def _check_number(name: str, value: Any, expected: str, above: float = -math.inf) -> None:
    require(is_number(value) and above < value < math.inf, name, value, expected)


def _some(rows: Block, most: int) -> Block:
    return rows[:: math.ceil(rows.shape[0] / most)]


def _power(landmarks: Landmarks) -> int:
    return 2 if landmarks.metric.name == "euclidean" else 1


def _median_gamma(landmarks: Landmarks) -> float:
    """Give the inverse of the median distance between rows that differ, squared if Euclidean."""
    rows = _some(landmarks.trial, _ROWS_FOR_GAMMA)
    apart = distances(landmarks.metric, rows, rows)
    if not apart.any():
        raise InputError("Too few rows of X differ for gamma='median'. Give gamma as a number.")
    return float(np.median(apart[apart > 0]) ** -_power(landmarks))


def _report_width(kernel: LandmarkKernel) -> None:
    """Warn of a kernel that tells no rows apart, or likens no two. Copies of a row do not count."""
    landmarks, gamma = kernel.landmarks, kernel.similarity.gamma
    rows = _some(landmarks.trial, _ROWS_FOR_WIDTH)
    apart = distances(landmarks.metric, rows, landmarks.rows) ** _power(landmarks)
    differ = apart > 0
    if not differ.any():
        return
    usual, rows_per_landmark = np.median(apart[differ]), landmarks.n_rows / landmarks.numbers.size
    with np.errstate(over="ignore"):
        sums = np.exp(-gamma * apart).sum(axis=1, where=differ) * rows_per_landmark
        exponent = gamma * usual
    remedy = f"gamma: gamma='median' gives about {1 / usual:.2g}."
    if exponent < _NEARLY_CONSTANT:
        warn(
            f"With gamma={gamma:.3g} the kernel is so wide that it is nearly constant: a usual "
            f"pair's value is within {exponent:.1g} of 1. The components are tiny, and cannot bend "
            f"with the data. Use a larger {remedy}"
        )
    elif (total := np.median(sums)) < _NEARLY_IDENTITY:
        warn(
            f"With gamma={gamma:.3g} the kernel is so narrow that it is nearly the identity: a "
            f"usual row's values with all others sum to {total:.1g}. Each component shows a few "
            f"rows, and the rest collapse to one point. Use a smaller {remedy}"
        )


def _captured_share(kernel: LandmarkKernel) -> float:
    """Give the share of the trial rows' variance in feature space that the landmarks span."""
    trial = kernel.landmarks.trial
    total = np.trace(double_centred(Comparer(kernel.similarity, trial)(trial)))
    captured = trial.shape[0] * (kernel.values(trial) @ kernel.basis.whitening).var(axis=0).sum()
    return float(min(1, captured / total)) if total > 0 else 1.0


class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """PCA in the feature space of a kernel, through landmarks, centred over all rows.

    With m landmarks, a fit takes two passes and time in proportion to
    `n_samples * m * (n_features + m)`. If every row is a landmark it takes one pass, and is exact.

    Parameters
    ----------
    n_components : int, optional
        By default all that the landmarks span, which may be nearly as many as they are.
    kernel : {"linear", "rbf", "poly", "sigmoid", "cosine", "laplacian"} or callable
        As in scikit-learn, and "linear" by default. A callable takes two blocks of rows and gives
        a matrix, or, far more slowly, takes two rows and gives a number. It cannot be saved.
    gamma : float or "median", optional
        By default `1 / n_features`. "median" takes the inverse of the median squared distance
        between sampled rows, or for "laplacian" that of the median Manhattan distance.
    degree : float, default=3
    coef0 : float, default=1
    n_landmarks : int, optional
        By default every row up to 2,000, and beyond that 1,000, or as many as the memory holds.
    landmarks : {"uniform", "kmeans", "farthest"}, default="uniform"
    random_state : int, RandomState or None

    Attributes
    ----------
    eigenvalues_ : ndarray of shape (n_components,)
        Of the centred kernel over all rows: each component's sum of squares.
    captured_share_ : float
        The share of the variance in feature space that the landmarks span: on 1,000 rows, or on all
        under the linear kernel.
    negative_share_ : float
        The share of negative eigenvalues, by size, in the landmarks' kernel. They are dropped.
    gamma_ : float
    landmark_indices_ : ndarray of shape (n_landmarks_,)
    n_landmarks_, n_samples_fit_, n_features_in_, n_passes_, seed_ : int
    empty_features_ : ndarray of int
        The columns that are NaN in every row, and were left out.
    empty_samples_ : ndarray of int
        The rows that were NaN in every column, and were left out.
    preprocessing_ : record or None
        The steps of `open_matrix` that new data are given. Its fields are private.

    Examples
    --------
    >>> import dask.array as da
    >>> from dask_dimred import KernelPCA
    >>> X = da.random.default_rng(0).normal(size=(5000, 4), chunks=(1000, 4))
    >>> model = KernelPCA(3, kernel="rbf", gamma="median", n_landmarks=200, random_state=0)
    >>> model.fit_transform(X).shape
    (5000, 3)
    >>> model.captured_share_ > 0.99
    True
    """

    projection_: Projection
    eigenvalues_: Array

    _threaded = True

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: str | Callable[..., Any] = "linear",
        gamma: float | str | None = None,
        degree: float = 3,
        coef0: float = 1,
        n_landmarks: int | None = None,
        landmarks: str = "uniform",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_landmarks = n_landmarks
        self.landmarks = landmarks
        self.random_state = random_state

    def _plan(self, matrix: Matrix, budget: Budget) -> Plan:
        seed, fits = resolve_seed(self.random_state), partial(nystrom.fits, matrix, budget)
        choice = plan_landmarks(self, matrix, seed, _USUAL_LANDMARKS, fits)
        name = "euclidean" if callable(self.kernel) else KERNELS[self.kernel]
        metric = resolve_metric(name, 2, matrix.dtype, matrix.n_features, sparse=matrix.sparse)

        landmarks = choose_landmarks(matrix, budget, metric, choice)
        kernel = Stage("landmark-kernel", self._landmark_kernel, landmarks)
        axes = principal_axes(matrix, budget, kernel, choice, self.n_components)
        return Plan([kernel, axes], choice.attributes, "landmark")

    def _landmark_kernel(self, landmarks: Landmarks) -> LandmarkKernel:
        kernel, rows = self.kernel, landmarks.rows
        gamma = _median_gamma(landmarks) if self.gamma == "median" else self.gamma
        similarity = Similarity(
            for_blocks(kernel, rows) if callable(kernel) else kernel,
            landmarks.metric,
            float(gamma or 1 / rows.shape[1]),
            float(self.degree),
            float(self.coef0),
        )
        found = LandmarkKernel.of(landmarks, similarity, self.n_components)
        values = found.basis.kernel
        if callable(kernel) and np.abs(values - values.T).max() > 1e-5 * np.abs(values).max():
            raise InputError("The kernel is not symmetric. It must give k(a, b) = k(b, a).")
        return found

    def _check(self, matrix: Matrix) -> None:
        if self.n_components is not None:
            check_count("n_components", self.n_components)
        if not callable(self.kernel):
            check_choice("kernel", self.kernel, list(KERNELS))
        elif self.gamma is not None:
            raise InputError(
                "gamma is not passed to a kernel that is a function. Bind it to the function with "
                "functools.partial."
            )
        if self.gamma is not None and self.gamma != "median":
            _check_number("gamma", self.gamma, "a number above 0, 'median' or None", above=0)
        _check_number("degree", self.degree, "a number above 0", above=0)
        _check_number("coef0", self.coef0, "a finite number")
        check_landmarks(self, matrix)

    def _conclude(self, kernel: LandmarkKernel, found: PrincipalAxes) -> dict[str, Any]:
        fitted, axes, of_all_rows = found
        captured, negative = of_all_rows or _captured_share(kernel), kernel.basis.negative_share
        report_null_components(axes.eigenvalues)
        if negative > _INDEFINITE:
            warn(
                f"The kernel is indefinite: negative eigenvalues make up {100 * negative:.3g}% of "
                "its spectrum, and were dropped. If that share is large, use a smaller gamma, or "
                "a kernel such as 'rbf'."
            )
        if captured < _POOR_CAPTURE and of_all_rows is None:
            warn(
                f"The landmarks capture only {captured:.1%} of the kernel, so the components may "
                "be far from the exact ones. Use more landmarks, or a smaller gamma, as "
                "gamma='median' gives."
            )
        elif self.kernel in _FADING:
            _report_width(kernel)
        return {
            "projection_": fitted,
            "eigenvalues_": axes.eigenvalues,
            "captured_share_": captured,
            "negative_share_": negative,
            "gamma_": kernel.similarity.gamma,
            "landmark_indices_": kernel.landmarks.numbers,
            "empty_features_": kernel.landmarks.metric.left_out,
        }

    def _grid_for_transform(self, matrix: Matrix, budget: Budget, plan: Plan, width: int) -> Grid:
        return nystrom.grid_for_placing(matrix, budget, plan.choices["n_landmarks_"], width)

    @property
    def _n_features_out(self) -> int:
        return self.eigenvalues_.size

    def _extent(self) -> Extent | None:
        return self.projection_.extent()

    def transform(self, X: Any) -> Any:
        """Place rows on the components, in one pass.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)

        Returns
        -------
        array of shape (n_rows, n_components)
            Lazy if X is.
        """
        matrix = self._new_rows(X)
        return nystrom.transform(self.projection_, matrix)
