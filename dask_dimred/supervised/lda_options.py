"""LDA's parameters: which are allowed, and what they ask of a fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.covariance import OAS, EmpiricalCovariance, LedoitWolf, ShrunkCovariance

from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array
from dask_dimred.parameters import check_choice, check_components, check_flag, is_number, require

_SOLVERS = ("svd", "lsqr", "eigen")
_FROM_SUMS = {EmpiricalCovariance: 0.0, LedoitWolf: "ledoit-wolf", OAS: "oas"}


@dataclass(frozen=True)
class Options:
    """The parameters of `LinearDiscriminantAnalysis`, as they were given."""

    n_components: int | None
    solver: str | None
    shrinkage: Any
    priors: Any
    store_covariance: bool
    tol: float
    covariance_estimator: Any

    @property
    def by_class(self) -> bool:
        """Whether the covariance is an average of the classes' own, and not pooled over rows."""
        return self.solver in ("lsqr", "eigen")

    @property
    def rule(self) -> Any:
        """How to shrink: a number, a rule of `covariance.estimated`, or an estimator to fit."""
        estimator = self.covariance_estimator
        if estimator is None:
            return 0.0 if self.shrinkage is None else self.shrinkage
        if getattr(estimator, "assume_centered", False):
            return estimator
        # By the very type, since a subclass may estimate anything.
        if type(estimator) is ShrunkCovariance:
            return estimator.shrinkage
        return _FROM_SUMS.get(type(estimator), estimator)

    @property
    def standardises(self) -> bool:
        return self.rule in (0, "auto")

    @property
    def second_pass(self) -> str | None:
        """Name what must see the rows again, and a way to do without. Any parameters may ask."""
        again = "which must see the earlier rows again"
        if str(self.shrinkage) == "auto":
            return f"shrinkage='auto', {again}. Give it a number"
        if self.covariance_estimator is not None and not is_number(self.rule):
            return f"this covariance_estimator, {again}. Give `shrinkage` a number"
        if self.priors is not None and self.by_class:
            return f"`priors` under solver={self.solver!r}, {again}. Leave out `solver`"
        if self.priors is not None and self.store_covariance and self.shrinkage is None:
            return f"`priors` and store_covariance, {again}. Leave out either"
        return None

    def given_priors(self) -> Array:
        try:
            priors = np.array(self.priors, np.float64)
        except (TypeError, ValueError):
            priors = np.empty(0)
        if priors.ndim != 1 or not (priors >= 0).all() or not 0 < priors.sum() < np.inf:
            raise InputError(
                f"priors is {self.priors!r}. Give a share from 0 for each class, with a sum of 1."
            )
        return priors / priors.sum()

    def priors_for(self, counts: Array) -> Array:
        self.check_classes(counts.size)
        return counts / counts.sum() if self.priors is None else self.given_priors()

    def check(self, n_features: int) -> None:
        if isinstance(self.n_components, str) and self.n_components in _SOLVERS:
            raise InputError(
                f"n_components is {self.n_components!r}: it is the first parameter here, where "
                f"scikit-learn has the solver. Give solver={self.n_components!r} by name."
            )
        if self.solver is not None:
            check_choice("solver", self.solver, _SOLVERS)
        shrinkage = self.shrinkage
        holds = 0 <= shrinkage <= 1 if is_number(shrinkage) else shrinkage in (None, "auto")
        require(holds, "shrinkage", shrinkage, "from 0 to 1, 'auto' or None")
        if self.solver == "svd" and shrinkage is not None:
            raise InputError(
                "solver='svd' takes no `shrinkage`. Give solver='eigen' or solver='lsqr' with it."
            )
        if self.covariance_estimator is not None:
            self._check_estimator()
        if self.priors is not None:
            self.given_priors()
        check_flag("store_covariance", self.store_covariance)
        require(is_number(self.tol) and 0 <= self.tol < 1, "tol", self.tol, "from 0 to below 1")
        check_components(self.n_components, n_features)

    def _check_estimator(self) -> None:
        estimator = self.covariance_estimator
        holds = hasattr(estimator, "fit") and not isinstance(estimator, type)
        require(holds, "covariance_estimator", estimator, "an estimator, such as OAS(), or None")
        if not self.by_class:
            raise InputError("A covariance_estimator needs solver='eigen' or solver='lsqr'.")
        if self.shrinkage:
            raise InputError("`shrinkage` and covariance_estimator do the same job. Give only one.")
        if type(estimator) is ShrunkCovariance:
            amount = estimator.shrinkage
            holds = is_number(amount) and 0 <= amount <= 1
            require(holds, "The shrinkage of covariance_estimator", amount, "from 0 to 1")

    def check_classes(self, count: int, *, final: bool = True) -> None:
        """Unless the classes are `final`, some may yet go with the missing samples."""
        if (self.n_components or 1) >= count:
            raise InputError(
                f"n_components is {self.n_components}, but {count:,} classes allow at most "
                f"{count - 1:,}. Ask for fewer, or use NeighborhoodComponentsAnalysis."
            )
        if self.priors is not None and len(self.priors) != count and final:
            raise InputError(
                f"There are {len(self.priors):,} priors and {count:,} classes. Give one for each "
                "class, in sorted order."
            )
