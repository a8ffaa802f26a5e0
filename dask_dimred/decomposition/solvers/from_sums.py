"""The two halves of a solver that takes one pass, for rows that come in batches."""

from dask_dimred.decomposition.solvers import covariance, tsqr
from dask_dimred.decomposition.solvers.choice import SOLVERS
from dask_dimred.decomposition.solvers.problem import Problem, Spectrum
from dask_dimred.engine.compute.passes import Pass
from dask_dimred.engine.compute.stages import Cost, Stage
from dask_dimred.engine.fit.sums import Sums
from dask_dimred.numerics.moments import Scatter, ScatterFactor

SOLVER_OF = {Scatter: "covariance_eigh", ScatterFactor: "full"}
_REMEDY = "with few rows for the features, start anew with svd_solver='full'"


def summing(problem: Problem, solver: str, earlier: Sums | None) -> Stage[Sums]:
    """Declare the pass. The earlier, the new and the merged sums all stay until it is solved."""
    rows, d = problem.matrix.n_rows, problem.matrix.n_features
    cost = Cost(client_memory=7 * 8 * d * d, remedy=_REMEDY)
    if solver == "full":
        height = min(d, 2 * (rows or d) + (len(earlier.totals.factor) if earlier else 0))
        cost = Cost(client_memory=11 * 8 * d * height, remedy="use fewer features")
    summed = SOLVERS[solver](problem).summed
    return Stage("keep-sums", Sums.of, summed, problem.matrix, cost=cost)


def spectrum_of(problem: Problem, sums: Sums) -> Spectrum:
    solve = tsqr.solve if isinstance(sums.totals, ScatterFactor) else covariance.solve
    return solve(problem, Pass([sums.totals], sums.n_rows, sums.left_out), None)
