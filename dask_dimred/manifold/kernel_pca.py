"""Kernel PCA by Nyström's method: landmarks, their kernel, principal axes. See `_plan`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from dask_dimred import parameters, settings
from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.shared_tables import as_array
from dask_dimred.engine.compute.grid import Grid
from dask_dimred.engine.compute.sampling import resolve_seed
from dask_dimred.engine.compute.stages import Plan, Stage
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.engine.data.scores import as_scores
from dask_dimred.engine.data.source import describe
from dask_dimred.engine.data.subsets import restore_rows
from dask_dimred.engine.fit.estimator import Estimator
from dask_dimred.engine.fit.provenance import handled_by
from dask_dimred.errors import InputError, warn
from dask_dimred.graph.embedding import EMBEDDING
from dask_dimred.manifold import classical_scaling, nystrom, precomputed, preimage
from dask_dimred.manifold.classical_scaling import report_null_components
from dask_dimred.manifold.kernel_width import median_gamma, report_width
from dask_dimred.manifold.landmarks import (
    Landmarks,
    check_landmarks,
    choose_landmarks,
    plan_landmarks,
)
from dask_dimred.manifold.nystrom import LandmarkKernel, PrincipalAxes, Projection, principal_axes
from dask_dimred.manifold.precomputed import KERNEL
from dask_dimred.manifold.preimage import Inverse, learn_inverse
from dask_dimred.manifold.stored_kernel import StoredKernelFit, fit_stored_kernel
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.extent import Extent
from dask_dimred.numerics.manifold.scaling import Axes
from dask_dimred.numerics.manifold.similarity import (
    FADING,
    KERNELS,
    Comparer,
    Similarity,
    for_blocks,
)
from dask_dimred.numerics.search.metric import resolve_metric
from dask_dimred.parameters import check_choice, check_count, check_flag, is_number, require
from dask_dimred.storage.tables import Table

_USUAL_LANDMARKS = 1000
_POOR_CAPTURE = 0.25
# A kernel function that rounds to float32 leaves negative eigenvalues of a smaller share.
_INDEFINITE = 1e-5


def _check_number(name: str, value: Any, expected: str, above: float = -math.inf) -> None:
    require(is_number(value) and above < value < math.inf, name, value, expected)


def _spanned(kernel: LandmarkKernel, k: int | None) -> int:
    return kernel.basis.spanned(k)


def _captured_share(kernel: LandmarkKernel) -> float:
    trial = kernel.landmarks.trial
    between = Comparer(kernel.similarity, trial)(trial)
    return kernel.basis.captured_share(kernel.values(trial), between)


def _report_indefinite(share: float, remedy: str) -> None:
    if share > _INDEFINITE:
        warn(
            f"The kernel is indefinite: negative eigenvalues make up {100 * share:.3g}% of "
            f"its spectrum, and were dropped. {remedy}"
        )


def _report_poor_capture(share: float, remedy: str) -> None:
    warn(
        f"The landmarks capture only {share:.1%} of the kernel, so the components may be far from "
        f"the exact ones. Raise n_landmarks, or use {remedy}."
    )


def _of_stored_kernel(found: StoredKernelFit) -> dict[str, Any]:
    report_null_components(found.axes.eigenvalues)
    _report_indefinite(found.negative_share, "If X holds distances, use ClassicalMDS.")
    if found.captured_share < _POOR_CAPTURE:
        _report_poor_capture(found.captured_share, "a wider kernel")
    return {
        "projection_": found.axes,
        "embedding_table_": found.embedding,
        "eigenvalues_": found.axes.eigenvalues,
        "captured_share_": found.captured_share,
        "negative_share_": found.negative_share,
        "gamma_": None,
        "landmark_indices_": found.landmarks,
        "empty_features_": np.empty(0, np.int64),
    }


def _of_inverse(found: Inverse, left_out: Array) -> dict[str, Any]:
    coefficients, error = found.ridge
    coefficients[:, left_out] = np.nan
    if error > 1:
        warn(
            f"inverse_transform misses the training rows by {error:.3g} times their variance, so "
            "their mean would be closer. Centre X with StandardScaler, or use a smaller `alpha`."
        )
    return {"X_transformed_fit_": found.scores, "dual_coef_": coefficients, "inverse_error_": error}


class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """PCA in the feature space of a kernel, through landmarks, centred over all rows.

    With m landmarks, a fit takes two passes and time in proportion to
    `n_samples * m * (n_features + m)`. If every row is a landmark it takes one pass, and is exact.

    Parameters
    ----------
    n_components : int, optional
        By default all that the landmarks span, which may be nearly as many as they are. More than
        the rows are refused.
    kernel : str or callable, default="linear"
        "linear", "rbf", "poly", "sigmoid", "cosine" or "laplacian", as in scikit-learn. With
        "precomputed", X is the square kernel matrix, of which a fit reads the chunks with the
        landmarks' rows and with 1,000 sampled rows. A callable takes two blocks of rows and gives a
        matrix, or, far more slowly, takes two rows and gives a number. It cannot be saved.
    gamma : float or "median", optional
        The scale of "rbf", "laplacian", "poly" and "sigmoid", by default `1 / n_features`. "median"
        takes the inverse of the median squared distance between sampled rows, or for "laplacian"
        that of the median Manhattan distance.
    degree : float, default=3
        The power of "poly".
    coef0 : float, default=1
        The constant term of "poly" and "sigmoid".
    kernel_params : dict, optional
        Keyword arguments for a callable kernel. It has no bearing on a named one.
    alpha : float, default=1.0
        The ridge penalty of the inverse. A smaller one follows the training rows more closely.
    fit_inverse_transform : bool, default=False
        Also learn `inverse_transform`. That takes one more pass, and the model keeps
        `m * n_features` dense values for it. It needs features, so not "precomputed".
    eigen_solver : {"auto", "dense", "arpack", "randomized"}, default="auto"
        Each selects the same solver, which is accurate to rounding, as "dense" is.
    tol : float, default=0
        Has no bearing on the result, since that solver needs no tolerance.
    max_iter : int, optional
        Has no bearing on the result.
    iterated_power : int or "auto", default="auto"
        Has no bearing on the result.
    remove_zero_eig : bool, default=False
        Leave out the components whose eigenvalue is zero, in place of giving columns of zeros and a
        warning. The first component always stays.
    n_landmarks : int, optional
        By default every row up to 2,000, and beyond that 1,000, or as many as the memory holds.
    landmarks : {"uniform", "kmeans", "farthest"}, default="uniform"
        Random rows, the rows nearest to k-means centres, or each time the row farthest from those
        chosen. The last two need features.
    random_state : int, RandomState or None
        Seeds the choice of the landmarks.
    copy_X : bool, default=True
        Has no bearing on the result. X is never changed, and the model keeps no reference to it.
    n_jobs : int, optional
        Has no bearing on the result. Dask's scheduler shares out the work.

    Attributes
    ----------
    eigenvalues_ : ndarray of shape (n_components,)
        Of the centred kernel over all rows: each component's sum of squares.
    captured_share_ : float
        The share of the variance in feature space that the landmarks span: on 1,000 rows, or on all
        under the linear kernel.
    negative_share_ : float
        The share of negative eigenvalues, by size, in the landmarks' kernel. They are dropped.
    inverse_error_ : float
        With `fit_inverse_transform`, the squared error of all training rows after `transform` and
        `inverse_transform`, as a share of their variance. 0 is perfect, and their mean would get 1.
    X_transformed_fit_ : ndarray of shape (n_landmarks_, n_components)
        With `fit_inverse_transform`, the landmarks' scores.
    dual_coef_ : ndarray of shape (n_landmarks_, n_features)
        With `fit_inverse_transform`, what turns kernel values against those scores into rows.
    gamma_ : float
        The `gamma` that was used, or None for a precomputed kernel.
    landmark_indices_ : ndarray of shape (n_landmarks_,)
        The landmarks' row numbers. scikit-learn's `X_fit_`, a copy of all rows, is not kept.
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

    projection_: Projection | Axes
    embedding_table_: Table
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
        kernel_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        fit_inverse_transform: bool = False,
        eigen_solver: str = "auto",
        tol: float = 0,
        max_iter: int | None = None,
        iterated_power: Any = "auto",
        remove_zero_eig: bool = False,
        n_landmarks: int | None = None,
        landmarks: str = "uniform",
        random_state: Any = None,
        copy_X: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.alpha = alpha
        self.fit_inverse_transform = fit_inverse_transform
        self.eigen_solver = eigen_solver
        self.tol = tol
        self.max_iter = max_iter
        self.iterated_power = iterated_power
        self.remove_zero_eig = remove_zero_eig
        self.n_landmarks = n_landmarks
        self.landmarks = landmarks
        self.random_state = random_state
        self.copy_X = copy_X
        self.n_jobs = n_jobs

    def _plan(self, matrix: Matrix, budget: Budget) -> Plan:
        k, seed = self.n_components, resolve_seed(self.random_state)
        if self.kernel == "precomputed":
            fits = partial(classical_scaling.fits, matrix.n_features, budget)
            choice = plan_landmarks(self, matrix, seed, _USUAL_LANDMARKS, fits)
            fitted = fit_stored_kernel(matrix, budget, choice, k, padded=not self.remove_zero_eig)
            return Plan([fitted], choice.attributes, "landmark")
        fits = partial(
            preimage.fits if self.fit_inverse_transform else nystrom.fits, matrix, budget
        )
        choice = plan_landmarks(self, matrix, seed, _USUAL_LANDMARKS, fits)
        name = "euclidean" if callable(self.kernel) else KERNELS[self.kernel]
        metric = resolve_metric(name, 2, matrix.dtype, matrix.n_features, sparse=matrix.sparse)

        landmarks = choose_landmarks(matrix, budget, metric, choice)
        kernel = Stage("landmark-kernel", self._landmark_kernel, landmarks)
        count = Stage("count-components", _spanned, kernel, k) if self.remove_zero_eig else k
        axes = principal_axes(matrix, budget, kernel, choice, count)
        outputs: list[Stage[Any]] = [kernel, axes]
        if self.fit_inverse_transform:
            outputs.append(learn_inverse(matrix, budget, kernel, axes, choice, float(self.alpha)))
        return Plan(outputs, choice.attributes, "landmark")

    def _landmark_kernel(self, landmarks: Landmarks) -> LandmarkKernel:
        kernel, rows = self.kernel, landmarks.rows
        if callable(kernel):
            kernel = for_blocks(partial(kernel, **self.kernel_params or {}), rows)
        gamma = median_gamma(landmarks) if self.gamma == "median" else self.gamma
        similarity = Similarity(
            kernel,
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
            check_choice("kernel", self.kernel, [*KERNELS, "precomputed"])
        elif self.gamma is not None:
            raise InputError(
                "gamma is not passed to a kernel that is a function. Put it into kernel_params."
            )
        if self.gamma is not None and self.gamma != "median":
            _check_number("gamma", self.gamma, "a number above 0, 'median' or None", above=0)
        _check_number("degree", self.degree, "a number above 0", above=0)
        _check_number("coef0", self.coef0, "a finite number")
        parameters.check_keywords("kernel_params", self.kernel_params)
        for name, value in {"alpha": self.alpha, "tol": self.tol}.items():
            require(is_number(value) and 0 <= value < math.inf, name, value, "a number from 0")
        for name in ("fit_inverse_transform", "remove_zero_eig", "copy_X"):
            check_flag(name, getattr(self, name))
        check_choice("eigen_solver", self.eigen_solver, ["auto", "dense", "arpack", "randomized"])
        if self.max_iter is not None:
            check_count("max_iter", self.max_iter)
        power = self.iterated_power
        holds = power >= 0 if parameters.is_whole(power) else power == "auto"
        require(holds, "iterated_power", power, "'auto' or a whole number from 0")
        parameters.check_jobs(self.n_jobs)
        check_landmarks(self, matrix)
        if self.kernel == "precomputed":
            self._check_precomputed(matrix)

    def _check_precomputed(self, matrix: Matrix) -> None:
        if self.fit_inverse_transform:
            raise InputError(
                "fit_inverse_transform needs the rows' features, and with kernel='precomputed' X "
                "holds kernel values. Give the features, with a named kernel or a function."
            )
        if self.landmarks != "uniform":
            raise InputError(
                f"landmarks={self.landmarks!r} needs features, and X holds kernel values. Use "
                "landmarks='uniform'."
            )
        precomputed.check_square(matrix, KERNEL)

    def _conclude(self, *outputs: Any) -> dict[str, Any]:
        if self.kernel == "precomputed":
            return _of_stored_kernel(*outputs)
        kernel, axes, *inverse = outputs
        fitted = self._of_features(kernel, axes)
        return fitted | _of_inverse(inverse[0], fitted["empty_features_"]) if inverse else fitted

    def _of_features(self, kernel: LandmarkKernel, found: PrincipalAxes) -> dict[str, Any]:
        fitted, axes, of_all_rows = found
        captured, negative = of_all_rows or _captured_share(kernel), kernel.basis.negative_share
        report_null_components(axes.eigenvalues)
        _report_indefinite(
            negative, "If that share is large, use a smaller `gamma`, or a kernel such as 'rbf'."
        )
        if captured < _POOR_CAPTURE and of_all_rows is None:
            _report_poor_capture(captured, "a smaller `gamma`, as gamma='median' gives")
        elif self.kernel in FADING:
            report_width(kernel)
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
        return None if isinstance(self.projection_, Axes) else self.projection_.extent()

    def _kept_scores(self) -> Any:
        return as_array(self.embedding_table_, EMBEDDING, settings.block_size())

    @property
    def eigenvectors_(self) -> Any:
        """The unit eigenvectors of the centred kernel, of shape (n_samples, n_components).

        The model has them if every row is a landmark, or the kernel is precomputed. Otherwise they
        are `transform(X) / np.sqrt(eigenvalues_)`. Those of the eigenvalue 0 are given as zeros.
        """
        check_is_fitted(self)
        own, roots = self.projection_, np.sqrt(self.eigenvalues_)
        if self.n_landmarks_ == self.n_samples_fit_:
            vectors = (own if isinstance(own, Axes) else own.axes).weights * roots
            present = self._present_samples(len(vectors))
            return restore_rows(vectors, present) if present else vectors
        if isinstance(own, Axes):
            return self._kept_scores() / np.where(roots > 0, roots, 1)
        raise AttributeError(
            "eigenvectors_ has a row for each training row, and this model keeps only its "
            "landmarks. Use model.transform(X) / np.sqrt(model.eigenvalues_) on those rows."
        )

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and give the scores of the training rows.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
        y : ignored

        Returns
        -------
        array of shape (n_samples, n_components)
            Lazy if X is. Computing it takes one more pass, except of a precomputed kernel, whose
            scores the fit has kept.
        """
        if not isinstance(self.fit(X, y).projection_, Axes):
            return self.transform(X)
        if not isinstance(scores := self._kept_scores(), da.Array):
            return scores.copy()
        return describe(scores, handled_by(self, as_matrix(X)).source.of_results())

    def transform(self, X: Any) -> Any:
        """Place rows on the components, in one pass.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)
            For "precomputed", the kernel values of each new row with every training row. Only the
            landmarks' columns are used.

        Returns
        -------
        array of shape (n_rows, n_components)
            Lazy if X is.
        """
        matrix = self._new_rows(X)
        if isinstance(self.projection_, Axes):
            return precomputed.transform(self.projection_, self.landmark_indices_, matrix, KERNEL)
        return nystrom.transform(self.projection_, matrix)

    def inverse_transform(self, X: Any) -> Any:
        """Map scores back to rows, by the regression that `fit_inverse_transform` learnt.

        It takes one pass, in which a task holds `dual_coef_`. `inverse_error_` is its accuracy.

        Parameters
        ----------
        X : array of shape (n_rows, n_components)

        Returns
        -------
        array of shape (n_rows, n_features)
            Dense, and lazy if X is. The rows are as the model saw them, after any steps of
            `open_matrix`. Features that were left out come back as NaN.

        Examples
        --------
        >>> from dask_dimred import KernelPCA
        >>> model = KernelPCA(2, kernel="rbf", alpha=1e-9, fit_inverse_transform=True)
        >>> model.inverse_transform(model.fit_transform([[1, 2], [2, 1], [3, 3]])).round(3)
        array([[1., 2.],
               [2., 1.],
               [3., 3.]])
        """
        check_is_fitted(self)
        if isinstance(self.projection_, Axes) or not hasattr(self, "dual_coef_"):
            raise NotFittedError(
                "This KernelPCA has no inverse. Fit it again with fit_inverse_transform=True."
            )
        scores, similarity = as_scores(X), self.projection_.similarity
        self._check_width(scores, self.eigenvalues_.size)
        return preimage.transform(similarity, self.X_transformed_fit_, self.dual_coef_, scores)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags
