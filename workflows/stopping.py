"""What a stopped turn does: asks its manager, waits for a person, and takes their guidance."""

from temporalio import workflow

from headway._types import operations as ops
from headway._types.requests import Resume
from headway._types.turn import Status, Stop, StopCode, Waiting
from headway.policies import wording
from headway.policies.turn import escalation
from headway.policies.turn.escalation import Route
from headway.workflows.approvals import Approvals
from headway.workflows.children import run_child
from headway.workflows.dispatch import Dispatcher, Ended
from headway.workflows.metrics import count

# Going on from these without a word would send the model the request that just went wrong.
_NEEDS_A_WORD = {StopCode.LOOP_DETECTED, StopCode.DEGENERATE_OUTPUT, StopCode.OUTPUT_TRUNCATED, StopCode.AGENT_BLOCKED}


async def wait_for_help(dispatcher: Dispatcher, approvals: Approvals, stop: Stop) -> None:
    """Returns once the turn may go on."""
    state, inbox = dispatcher.state, dispatcher.state.inbox
    count("stops", code=stop.code.value)
    if state.lineage:
        raise Ended(Status.FAILED, stop)  # A stuck child must not hang its parent.
    deadline, escalated = workflow.time() + state.settings.limits.max_wait_seconds, False
    while True:
        if inbox.escalate is not None and inbox.escalate != stop.reason:
            stop = stop.adding(f"escalated: {inbox.escalate}")
        asked, inbox.escalate = inbox.escalate is not None, None
        route = Route.PERSON if escalated else escalation.route(stop, state.settings, asked, state.consultations)
        if route is Route.MANAGER and state.started:
            if (remaining := await _consult_manager(dispatcher, approvals, stop)) is None:
                return
            stop = remaining
        escalated = route is not Route.BLOCK
        await dispatcher.set_status(Status.ESCALATED if escalated else Status.BLOCKED, stop)
        if resume := await _wait_for_a_signal(dispatcher, stop, deadline):
            if not (problem := await _resume(dispatcher, stop, resume)):
                return
            stop = stop.adding(f"resume was refused: {problem}")


async def _wait_for_a_signal(dispatcher: Dispatcher, stop: Stop, deadline: float) -> Resume | None:
    inbox = dispatcher.state.inbox
    why = f"{dispatcher.state.turn.status} with {stop.code}: {stop.reason}"
    left = deadline - workflow.time()
    if not await dispatcher.wait(lambda: inbox.resume or inbox.superseded_by or dispatcher.interrupted(), left, why):
        raise Ended(Status.FAILED, stop.adding("no one resumed it before its deadline, max_wait_seconds"))
    resume, inbox.resume = inbox.resume, None
    newer, inbox.superseded_by = inbox.superseded_by, None
    if newer and not resume:
        reason = f"the conversation went on with {newer}"
        raise Ended(Status.CANCELLED, Stop(code=StopCode.SUPERSEDED, reason=reason, evidence=(why,)))
    return resume


async def _resume(dispatcher: Dispatcher, stop: Stop, resume: Resume) -> str:
    """Gives the problem, if the resume cannot be taken."""
    state = dispatcher.state
    if state.admitted and (resume.model or resume.limits):
        amended = await dispatcher.local(
            ops.AMEND, ops.Amend(resume=resume, settings=state.settings), "amend the settings"
        )
        if amended.settings is None:
            return amended.problem
        state.settings, state.edition = amended.settings, state.edition + 1
    state.may_probe = stop.code is StopCode.PROVIDERS_EXHAUSTED
    await _go_on(dispatcher, (resume.guidance or "").strip() or (wording.RESUMED if stop.code in _NEEDS_A_WORD else ""))
    return ""


async def _consult_manager(dispatcher: Dispatcher, approvals: Approvals, stop: Stop) -> Stop | None:
    """Gives the stop that remains, if the manager could not help."""
    state, manager = dispatcher.state, str(dispatcher.state.settings.manager)
    state.consultations += 1
    await dispatcher.set_status(Status.RUNNING, waiting=Waiting(reason=f"asking {manager} about {stop.code}"))
    answer = await run_child(dispatcher, approvals, manager, stop, 1, f"ask {manager} about {stop.code}")
    state.spend_below(answer.usage + answer.subagent_usage)
    state.inbox.escalate = None  # One that came meanwhile is a repeat.
    dispatcher.interruption()
    if answer.status is Status.COMPLETED:
        await _go_on(dispatcher, f"Guidance from {manager}: {answer.output}")
        return None
    if answer.stop and answer.stop.code is StopCode.OUTCOME_UNKNOWN:
        return answer.stop.adding(f"in the turn {answer.turn_id} of {manager}, asked about: {stop.reason}")
    return stop.adding(f"{manager} could not help: {answer.stop.reason if answer.stop else answer.status}")


async def _go_on(dispatcher: Dispatcher, guidance: str) -> None:
    state = dispatcher.state
    state.start_afresh()
    await dispatcher.set_status(Status.RUNNING if state.started else Status.QUEUED)
    state.inbox.resume = state.inbox.superseded_by = None  # Repeats must not answer the next stop.
    if guidance:
        state.guidance.append(guidance)
