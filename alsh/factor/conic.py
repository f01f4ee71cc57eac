"""Run a cvxpy problem, whose callers judge the answer for themselves."""

import signal
import warnings
from contextlib import suppress
from typing import Any

_SCS_INTERRUPTED = -5


def attempt(problem: Any, solver: str, **options: Any) -> None:
    """Solve, from the last solution if there is one. A failure leaves the variables as they were.

    SCS catches Ctrl-C for itself and cvxpy reports that as a failure, so the signal is sent again.
    """
    import cvxpy as cp

    with warnings.catch_warnings(), suppress(cp.SolverError):
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        data, chain, inverse = problem.get_problem_data(solver, solver_opts=options)
        answer = chain.solve_via_data(problem, data, warm_start=True, solver_opts=options)
        if solver == "SCS" and answer["info"]["status_val"] == _SCS_INTERRUPTED:
            signal.raise_signal(signal.SIGINT)
        problem.unpack_results(answer, chain, inverse)
