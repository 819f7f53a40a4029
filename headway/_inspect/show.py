"""Explains a turn from its records: what ran, what repeated, and why its requests grew."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from headway._types.account import (
    Account,
    CallRow,
    CompactionRow,
    DecisionRow,
    Growth,
    GuidanceRow,
    OutcomeRow,
    Repetition,
    Subagent,
)
from headway._types.records import (
    Body,
    Decision,
    Deferral,
    Diagnosis,
    LateResult,
    Message,
    Redelivery,
    Reply,
    RequestRow,
    Result,
    Summary,
    ToolCall,
)
from headway._types.settings import Contract
from headway._types.text import preview
from headway._types.turn import Turn, Usage
from headway.policies.context.sizing import tokens
from headway.policies.detector.repeats import tally

KINDS = (
    "reply",
    "result",
    "late_result",
    "summary",
    "decision",
    "message",
    "response",
    "redelivery",
    "diagnosis",
    "deferred",
)

_Made = tuple[Reply, ToolCall, Result | None]


def account(
    turn: Turn,
    message: str,
    bodies: Sequence[Body],
    contracts: Mapping[str, Contract],
    others: Sequence[tuple[Turn, bool]],
    subagents: Sequence[Subagent],
) -> Account:
    """`others` holds the conversation's other turns, each with whether its message has the same text."""
    results = {body.call_id: body for body in bodies if isinstance(body, Result)}
    made = [(b, call, results.get(call.id)) for b in bodies if isinstance(b, Reply) for call in b.calls]
    delivered = {result.call_id: result for result in results.values() if result.outcome_of}
    made = [each for each in made if each[1].id not in delivered]  # headway made these calls, and not the model.
    requests = [body for body in bodies if isinstance(body, RequestRow)]
    late = {body.call_id: body for body in bodies if isinstance(body, LateResult)}
    calls = tuple(_with_late_result(_row(reply, call, result), late.get(call.id)) for reply, call, result in made)
    groups = _by_signature(made, contracts, {body.call_id for body in bodies if isinstance(body, Deferral)})
    again = [other.turn_id for other, same_text in others if same_text]
    return Account(
        **dict(turn),
        message=message,
        requests=tuple(requests),
        calls=calls,
        decisions=tuple(DecisionRow(**dict(body)) for body in bodies if isinstance(body, Decision)),
        outcomes=tuple(
            OutcomeRow(
                before_step=step,
                call_id=body.outcome_of,
                tool=body.tool,
                failed=body.ran.outcome.failed,
                result=preview(body.text, 200),
            )
            for body, step in _before_steps(bodies)
            if isinstance(body, Result) and body.outcome_of
        ),
        guidance=tuple(
            GuidanceRow(before_step=step, text=body.text)
            for body, step in _before_steps(bodies)
            if isinstance(body, Message) and body.source == "person"
        ),
        tools=tally((call.tool, call.arguments, call.runs) for call in calls),
        compactions=tuple(
            CompactionRow(before_step=step, how=body.how, unread_chars=body.unread_chars)
            for body, step in _before_steps(bodies)
            if isinstance(body, Summary)
        ),
        repeated=(*_in_requests(requests), *_in_calls(groups, contracts), *_in_input(bodies, again)),
        growth=_growth(requests, groups),
        subagents=tuple(subagents),
        conversation_usage=sum((t.usage + t.subagent_usage for t in (turn, *(other for other, _ in others))), Usage()),
        diagnosis=next((body for body in reversed(bodies) if isinstance(body, Diagnosis)), None),
    )


def _row(reply: Reply, call: ToolCall, result: Result | None) -> CallRow:
    row = CallRow(id=call.id, step=reply.step, tool=call.name, arguments=call.arguments, outcome="open")
    if result is None:
        return row
    if result.ran.detached and not result.child_id:
        return row.but(runs=result.ran.runs, result=preview(result.text, 200))
    if result.refused:
        outcome = "refused"
    elif result.same_as:
        outcome = "reused"
    else:
        outcome = "failed" if result.ran.outcome.failed else "ok"
    return row.but(outcome=outcome, runs=result.ran.runs, result=preview(result.text, 200), child_id=result.child_id)


def _with_late_result(row: CallRow, late: LateResult | None) -> CallRow:
    if late is None:
        return row
    return row.but(
        outcome="failed" if late.failed else "ok", runs=max(row.runs, 1), result=preview(late.text, 200), late=True
    )


def _before_steps(bodies: Sequence[Body]) -> Iterator[tuple[Body, int]]:
    """Yields each record with the number of the step that follows it."""
    step = 0
    for body in bodies:
        step = body.step if isinstance(body, Reply) else step
        yield body, step + 1


def _by_signature(made: Sequence[_Made], contracts: Mapping[str, Contract], deferred: set[str]) -> list[list[_Made]]:
    """Groups the calls that were made more than once, apart from polls and waits, which are meant to repeat."""
    groups: dict[str, list[_Made]] = defaultdict(list)
    for reply, call, result in made:
        if contracts.get(call.name, Contract()).effect != "poll" and call.id not in deferred:
            groups[reply.answer.attempts[reply.calls.index(call)].signature].append((reply, call, result))
    return sorted((group for group in groups.values() if len(group) > 1), key=len, reverse=True)


def _in_requests(requests: Sequence[RequestRow]) -> Iterator[Repetition]:
    for number, row in enumerate(requests):
        if row.outcome == "degenerated":
            yield Repetition(kind="text_in_one_message", detail=f"in request {row.id}, {row.error}")
        elif (row.outcome == "lost" or (row.outcome == "failed" and row.streamed_chars)) and number + 1 < len(requests):
            detail = f"request {row.id} broke off and was sent again; its fragment never entered the context"
            yield Repetition(kind="replayed_stream", detail=detail)


def _in_calls(groups: Sequence[Sequence[_Made]], contracts: Mapping[str, Contract]) -> Iterator[Repetition]:
    for group in groups[:5]:
        (earlier, _, _), (last, call, _) = group[-2:]
        what = last.answer.attempts[last.calls.index(call)].preview
        runs = [result.ran for _, _, result in group if result and result.ran.runs]
        held = "held" if last.answer.sees_from <= earlier.step < last.step else "did not hold"
        detail = f"{what} was called {len(group)} times and ran {len(runs)}; "
        yield Repetition(
            kind="tool_calls", detail=f"{detail}step {last.step}'s request {held} step {earlier.step}'s result"
        )
        sent = sum(not ran.outcome.failed for ran in runs)
        if sent > 1 and contracts.get(call.name, Contract()).effect == "write":
            yield Repetition(kind="outward_send", detail=f"{what} is a write, and succeeded {sent} times")


def _in_input(bodies: Sequence[Body], same_text: Sequence[str]) -> Iterator[Repetition]:
    if times := sum(isinstance(body, Redelivery) for body in bodies):
        detail = f"its message id was started {times} more time(s), and answered once"
        yield Repetition(kind="input_dispatched_again", detail=detail)
    if same_text:
        detail = f"the same text came under other message ids, in {', '.join(same_text[:5])}"
        yield Repetition(kind="input_dispatched_again", detail=detail)


def _growth(requests: Sequence[RequestRow], groups: Sequence[Sequence[_Made]]) -> Growth:
    sized = [row for row in requests if row.purpose == "step" and row.history_tokens is not None]
    if not sized:
        return Growth(cause="none", detail="no request was measured")
    largest = max(sized, key=lambda row: (row.history_tokens or 0) + (row.tool_result_tokens or 0))
    history = largest.history_tokens or 0
    results = largest.tool_result_tokens or 0
    repeats = [result for group in groups for reply, _, result in group[1:] if result and reply.step < largest.step]
    repeated = sum(tokens(result.note + ("" if result.same_as else result.text)) for result in repeats)
    detail = (
        f"the largest request, in step {largest.step}, held {largest.instruction_tokens} tokens of instructions, "
        f"{history} of history and {results} of tool results"
    )
    if repeats and 2 * repeated >= results and 2 * len(repeats) >= largest.step - 1:
        return Growth(
            cause="repetition",
            detail=f"{detail}; {len(repeats)} of those results were of calls that had been made before",
        )
    return Growth(cause="tool_output" if results > history else "history", detail=detail)
