"""Run a cvxpy problem, whose callers judge the answer for themselves."""

import signal
import warnings
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

_SCS_INTERRUPTED = -5


def has_cvxpy() -> bool:
    """It is an extra, since its solvers take nearly 300 MB."""
    return find_spec("cvxpy") is not None


def attempt(problem: Any, solver: str, **options: Any) -> None:
    """Solve, from any earlier solution. A failure leaves the variables as they were."""
    import cvxpy as cp

    with warnings.catch_warnings(), suppress(cp.SolverError):
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        if solver == "SCS":
            _solve_by_scs(problem, options)
        else:
            problem.solve(solver=solver, warm_start=True, **options)


def _solve_by_scs(problem: Any, options: dict[str, Any]) -> None:
    """SCS catches Ctrl-C for itself, which `solve` would report as a failure. Send it again."""
    data, chain, inverse = problem.get_problem_data("SCS", solver_opts=options)
    answer = chain.solve_via_data(problem, data, warm_start=True, solver_opts=options)
    if answer["info"]["status_val"] == _SCS_INTERRUPTED:
        signal.raise_signal(signal.SIGINT)
    problem.unpack_results(answer, chain, inverse)
