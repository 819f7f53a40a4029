"""Stands in for a model that follows the runbook."""

from headway.testing import Request, Response, call

RUNBOOK = [
    call("read_skill", name="service-down"),
    call("restart", service="checkout"),
    call("sleep", seconds=1200, reason="checkout to settle after its restart"),
    call("check", service="checkout"),
    call("run_ci", pipeline="smoke"),
]


def model(request: Request) -> Response | str:
    results = request.results
    if len(results) < len(RUNBOOK):
        return RUNBOOK[len(results)]
    if results[-1].startswith("Still pending"):
        return f"After the restart, {results[-2]} The smoke tests are still running."
    return f"The incident is over. {results[-1]}"
