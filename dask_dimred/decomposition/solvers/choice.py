"""Choosing a solver and its precision, and judging what it found."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from dask_dimred.decomposition.solvers import covariance, gram, randomized, tsqr
from dask_dimred.decomposition.solvers.problem import Overflow, Problem, Proposal, Spectrum
from dask_dimred.engine.compute.copying import COPY
from dask_dimred.engine.compute.passes import count_rows
from dask_dimred.engine.compute.stages import Stage, check_stages, explain, reasons
from dask_dimred.engine.fit.running import run
from dask_dimred.engine.fit.sums import OVERFLOW
from dask_dimred.errors import BudgetError, InputError

logger = logging.getLogger(__name__)

SOLVERS: dict[str, Callable[[Problem], Proposal]] = {
    "covariance_eigh": covariance.propose,
    "gram": gram.propose,
    "randomized": randomized.propose,
    "full": tsqr.propose,
}

# Decoding one value takes about as long as this many operations of a matrix product.
_FLOPS_PER_READ = 200
# An exact solver is worth this many times the cost of an approximate one, and any cost below
# `_NEGLIGIBLE_FLOPS`, which is a fraction of a second.
_PRICE_OF_APPROXIMATION = 2
_NEGLIGIBLE_FLOPS = 1e10
# Float32 products are twice as fast, which is worth their rounding only in work of this size.
_FLOAT32_FLOPS = 5e10
# Where the rows are uncounted, the width alone must tell.
_FLOAT32_WIDTH = 200
# Up to this width, rows that have not been counted go straight to the covariance.
_NARROW = 2000


def _cost(problem: Problem, name: str, proposal: Proposal) -> float:
    values = (problem.matrix.n_rows or 0) * problem.matrix.n_features * min(1, 2 * problem.density)
    copies = sum(stage.name == COPY for stage in proposal.stages)
    cost = proposal.flops + _FLOPS_PER_READ * values * (proposal.passes + 2 * copies)
    return _PRICE_OF_APPROXIMATION * cost + _NEGLIGIBLE_FLOPS if name == "randomized" else cost


def _objection(problem: Problem, proposal: Proposal) -> BudgetError | None:
    try:
        check_stages(proposal.stages, problem.budget)
    except BudgetError as error:
        return error
    return None


def _drawback(name: str, problem: Problem) -> str:
    rough = name == "randomized" and problem.tol > 0
    return "is approximate, and would gain little or nothing" if rough else "would be slower"


def choose(problem: Problem) -> str:
    """Name the cheapest solver that fits the budget, and log why."""
    d = problem.matrix.n_features
    uncounted = problem.matrix.n_rows is None
    if uncounted and d <= _NARROW and not _objection(problem, covariance.propose(problem)):
        explain(f"Solver covariance_eigh: {d} features take one pass at any row count")
        return "covariance_eigh"
    n = count_rows(problem.matrix)
    proposals = {name: SOLVERS[name](problem) for name in ("covariance_eigh", "gram", "randomized")}
    costs = {name: _cost(problem, name, proposal) for name, proposal in proposals.items()}
    objections = {name: _objection(problem, proposal) for name, proposal in proposals.items()}
    fitting = [name for name in proposals if not objections[name]]
    if not fitting:
        leanest = min(
            proposals, key=lambda name: max(s.cost.task_memory for s in proposals[name].stages)
        )
        raise BudgetError(
            f"No solver fits in memory. The one that needs least is {leanest}: "
            f"{objections[leanest]}"
        ) from objections[leanest]
    best = min(fitting, key=costs.__getitem__)
    others = [
        f"{name} would not fit in memory"
        if objections[name]
        else f"{name} {_drawback(name, problem)}"
        for name in proposals
        if name != best
    ]
    copy = any(stage.name == COPY for stage in proposals[best].stages)
    note = " It needs a copy in scratch, as the chunks run the other way." if copy else ""
    explain(f"Solver {best} for {n:,} x {d:,}. Not chosen: {'; '.join(others)}.{note}")
    return best


def _attempt(solve: Stage[Spectrum]) -> Spectrum | None:
    try:
        return solve.call()
    except Overflow:
        return None


def _suffices(problem: Problem, found: Spectrum) -> bool:
    """Tell whether float32 resolved every component to 0.1%, and did not hold back `tol`.

    The error estimates run ten times too high or more. Near float32's smallest number, squares
    have lost digits whatever the estimate says.
    """
    resolved = np.all(found.values > 100 * found.error + 1e-30 * found.moments.count)
    stalled = found.residual > problem.tol and found.iterations < problem.max_iter
    return bool(resolved) and not stalled


def _confirm(problem: Problem, solver: str, found: Spectrum | None) -> Spectrum:
    """Keep a float32 result if it suffices, and otherwise redo the work in float64."""
    if problem.precision is np.float32:
        if found and _suffices(problem, found):
            return found
        logger.info("float32 does not resolve these components, so the fit repeats in float64")
        again = _confirmed(replace(problem, precision=np.float64), solver)
        return run(again, problem.budget, problem.matrix)
    if found is None:
        raise InputError(OVERFLOW)
    return found


def _confirmed(problem: Problem, solver: str) -> Stage[Spectrum]:
    solve = SOLVERS[solver](problem).solve
    if problem.precision is np.float32 and reasons.get() is not None:
        explain("Products are in float32. If that cannot resolve a component, the passes repeat.")
    attempt = Stage(solve.name, partial(_attempt, solve), cost=solve.cost, after=solve.needs)
    return Stage("check-precision", _confirm, problem, solver, attempt)


def leading_spectrum(problem: Problem, solver: str) -> Stage[Spectrum]:
    """Declare a solver's stages: in float32 where that saves much, and again if it must be."""
    matrix = problem.matrix
    if matrix.dtype == np.float32 and solver != "full" and problem.tol > 0:
        flops = SOLVERS[solver](problem).flops
        if flops > _FLOAT32_FLOPS or (matrix.n_rows is None and matrix.n_features > _FLOAT32_WIDTH):
            problem = replace(problem, precision=np.float32)
    return _confirmed(problem, solver)
