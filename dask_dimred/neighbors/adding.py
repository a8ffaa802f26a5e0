"""`partial_fit` as a fit of its own, which gives the attributes of a neighbour estimator anew."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.stages import Plan
from dask_dimred.engine.compute.targets import NOT_COUNTED, MissingTargetError
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.places import Places
from dask_dimred.engine.fit.estimator import Estimator
from dask_dimred.errors import LeftOutWarning, warn
from dask_dimred.numerics.spots import FROM_ZERO


@dataclass(eq=False, repr=False)
class Addition(Estimator):
    """Runs the stages of a `plan` on the rows that are not missing."""

    plan: Callable[[Matrix, Budget], Plan]

    _threaded = True

    def _check(self, matrix: Matrix) -> None:
        """Any number of rows will do."""

    def _run(self, matrix: Matrix, given: dict[str, Any]) -> dict[str, Any]:
        """Passes over a model's new rows let missing samples through, and a fit must meet them."""
        return super()._run(matrix.without_gaps(), given)

    def _plan(self, matrix: Matrix, budget: Budget) -> Plan:
        return self.plan(matrix, budget)

    def _conclude(self, *outputs: Any, **_: Any) -> dict[str, Any]:
        return {"outputs": outputs}

    def of(self, matrix: Matrix) -> dict[str, Any]:
        """Give the plan's "outputs" and choices, with `empty_samples_` and `n_passes_`."""
        try:
            made = self._fit_present_rows(matrix, {})
        except MissingTargetError as error:
            if not matrix.gaps or FROM_ZERO not in str(error):
                raise
            raise MissingTargetError(f"{error} {NOT_COUNTED}") from None
        if (empty := made["empty_samples_"]).size:
            warn(
                f"{empty.size:,} new row(s) are NaN in every column, and were left out: "
                f"{Places.of(matrix).samples(empty)}. They keep their numbers. See empty_samples_.",
                LeftOutWarning,
            )
        return made
