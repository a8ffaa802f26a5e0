"""What PCA and truncated SVD share: from a solver's spectrum to a fitted projection."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from dask_dimred import parameters
from dask_dimred.cluster.budget import Budget
from dask_dimred.decomposition.scaler import warn_of_lost_weights
from dask_dimred.decomposition.solvers.choice import SOLVERS, choose, leading_spectrum
from dask_dimred.decomposition.solvers.problem import Problem, Spectrum, check_size, tolerated
from dask_dimred.engine.compute.maps import project_rows
from dask_dimred.engine.compute.sampling import resolve_seed
from dask_dimred.engine.compute.stages import Plan, Stage
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.scores import as_scores
from dask_dimred.engine.fit.estimator import Estimator, NotConvergedWarning
from dask_dimred.errors import InputError, warn
from dask_dimred.methods import method_of
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.spectrum import signs_of, storage_error

# The names under which the solver is left to us.
CHOSEN_FOR = ("auto", "arpack")
_NORMALIZERS = ("auto", "QR", "LU", "none")


@dataclass(frozen=True)
class Variant:
    """How PCA and truncated SVD differ.

    `parameter` and `power_parameter` are the public names of the `solver`, and of the number of
    power iterations whose accuracy the randomized one must have.
    """

    parameter: str
    solver: str
    power_parameter: str
    power: int | str
    centre: bool = False
    scale: bool = False
    whiten: bool = False
    max_value: float | None = None


def tidy(problem: Problem, found: Spectrum) -> Spectrum:
    """Fix the signs, and zero what is only rounding, which would differ from run to run."""
    moments, divisor, dtype = found.moments, found.divisor, problem.dtype
    columns = (moments.mean / divisor, moments.squares / divisor**2, moments.count)
    noise = storage_error(found.vectors, *columns, float(np.finfo(dtype).eps))
    # A component that matters beside the first is kept, however coarsely the data were stored.
    real = found.values > found.error + np.minimum(noise, 1e-5 * found.values[0])
    order = np.argsort(~real, kind="stable")
    vectors = found.vectors[order]
    vectors[real.sum() :] = 0
    vectors[:, found.left_out] = 0
    vectors *= signs_of(vectors)[:, None]
    return replace(
        found,
        values=(found.values * real)[order],
        vectors=vectors.astype(dtype, copy=False),
        spreads=(found.spreads.clip(0) * real)[order],
        error=found.error[order],
        residuals=np.broadcast_to(found.residuals, order.shape)[order],
    )


class LinearReduction(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """A projection on leading singular vectors."""

    @property
    @abstractmethod
    def _variant(self) -> Variant: ...

    @abstractmethod
    def _to_scores(self) -> dict[str, Array]:
        """Give the operands of `project_rows` for `transform`."""

    @abstractmethod
    def _to_features(self) -> dict[str, Array]:
        """Give those for `inverse_transform`."""

    def _check(self, matrix: Matrix) -> None:
        self._check_parameters(matrix)
        check_size(self.n_components, matrix.n_rows, matrix.n_features)

    def _check_parameters(self, matrix: Matrix) -> None:
        count, how = self._solved_for, self._variant
        whole = parameters.is_whole(count) and count >= 1
        if not (count is None or whole or parameters.is_fraction(count)):
            estimate = "'mle' for an estimate, " * how.centre
            raise InputError(
                f"n_components is {count!r}. It must be a whole number from 1, a fraction of the "
                f"variance such as 0.95, {estimate}or None for all."
            )
        parameters.check_choice(how.parameter, how.solver, ["auto", *SOLVERS, "arpack"])
        holds = parameters.is_number(self.tol) and 0 <= self.tol < 1
        parameters.require(holds, "tol", self.tol, "a number from 0 and below 1")
        parameters.check_count("max_iter", self.max_iter)
        holds = cast(int, how.power) >= 0 if parameters.is_whole(how.power) else how.power == "auto"
        parameters.require(holds, how.power_parameter, how.power, "'auto' or a whole number from 0")
        parameters.check_count("n_oversamples", self.n_oversamples)
        if self.power_iteration_normalizer is not None:  # as which the command reads "none"
            parameters.check_choice(
                "power_iteration_normalizer", self.power_iteration_normalizer, _NORMALIZERS
            )
        parameters.check_seed(self.random_state)

    @property
    def _solved_for(self) -> Any:
        """The `n_components` that the solver is asked for."""
        return self.n_components

    @property
    def _tol(self) -> float:
        """ARPACK's results are exact but for rounding, so those that stand for them are too."""
        return 0 if self._variant.solver == "arpack" else self.tol

    def _problem(self, matrix: Matrix, budget: Budget) -> Problem:
        how = self._variant
        # The basis of q + 1 passes holds the block that q power iterations end with.
        min_iter = 1 if how.power == "auto" else int(how.power) + 1
        return Problem(
            matrix,
            budget,
            self._solved_for,
            how.centre,
            how.scale,
            self._tol,
            max(self.max_iter, min_iter),
            how.max_value,
            min_iter,
            int(self.n_oversamples),
        )

    def _finish(self, problem: Problem, found: Spectrum) -> Spectrum:
        return tidy(problem, found)

    def _plan(self, matrix: Matrix, budget: Budget) -> Plan:
        how, problem = self._variant, self._problem(matrix, budget)
        if how.scale:
            warn_of_lost_weights(matrix)
        solver = choose(problem) if how.solver in CHOSEN_FOR else how.solver
        if solver == "randomized":
            problem = replace(problem, seed=resolve_seed(self.random_state))
        spectrum = Stage(
            "finish-components", self._finish, problem, leading_spectrum(problem, solver)
        )
        return Plan([spectrum], {f"{how.parameter}_": solver, "seed_": problem.seed}, solver)

    def _conclude(self, found: Spectrum) -> dict[str, Any]:
        self._warn_of_doubts(found)
        return {
            "components_": found.vectors,
            "singular_values_": np.sqrt(found.values),
            "explained_variance_ratio_": found.spreads / (found.total or 1),
            "n_components_": len(found.values),
            "n_samples_": found.moments.count,
            "empty_features_": found.left_out,
            "residual_": found.residual,
            "n_iter_": found.iterations,
        }

    def _warn_of_doubts(self, found: Spectrum) -> None:
        k, rank = len(found.values), np.count_nonzero(found.values)
        finer = f"If the data are only ill-conditioned, use {self._variant.parameter}='full'."
        if found.residual > tolerated(self._tol):
            wanted = f"tol={self.tol:g}" if self._tol else "what an exact result allows"
            looser = "tol" if self._tol else f"give tol=0.01 and {self._variant.parameter}='auto'"
            warn(
                f"The randomized solver did not converge: after {found.iterations} passes its "
                f"residual is {found.residual:.2g}, above {wanted}. Raise max_iter or "
                f"{looser}, or use an exact solver.",
                NotConvergedWarning,
            )
        # Centring and empty columns cost dimensions, which is no news to whoever asked for all.
        possible = min(
            found.moments.count - self._variant.centre, found.divisor.size - found.left_out.size
        )
        foreseen = self.n_components is None and not self._variant.whiten
        if rank < (min(k, possible) if foreseen else k):
            warn(
                f"X has rank {rank} at this precision, so {k - rank} of the {k} components are "
                f"null and were set to zero. Ask for fewer. {finer}"
            )
        elif rough := np.count_nonzero(found.values[:rank] < 100 * found.error[:rank]):
            warn(f"{rough} of the {k} variances are near rounding, and may be 1% off. {finer}")

    @property
    def _n_features_out(self) -> int:
        return int(self.components_.shape[0])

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
        matrix, name = self._new_rows(X), f"{method_of(self).name}-transform"
        return project_rows(matrix, name, self.empty_features_, **self._to_scores())

    def inverse_transform(self, X: Any) -> Any:
        """Map scores back to the features. Those that were left out come back as NaN.

        Parameters
        ----------
        X : array of shape (n_samples, n_components)
            The samples may have several dimensions, which are flattened. `reconstruct` keeps them.

        Returns
        -------
        array of shape (n_samples, n_features)
            A lazy dask array for dask or Zarr input, and otherwise NumPy.
        """
        check_is_fitted(self)
        matrix, name = as_scores(X), f"{method_of(self).name}-inverse"
        self._check_width(matrix, self.n_components_)
        return project_rows(matrix, name, np.empty(0, int), **self._to_features())
