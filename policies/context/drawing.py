"""Folds a turn's records into the items of its history."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from headway._types.conversations import (
    AssistantMessage,
    CallDecision,
    Guidance,
    Item,
    LateOutcome,
    ShownCall,
    UserMessage,
)
from headway._types.records import (
    Answered,
    Decision,
    Deferral,
    Fragment,
    LateResult,
    Message,
    Record,
    Reply,
    Result,
    Started,
)
from headway._types.turn import Turn
from headway.policies import wording
from headway.policies.context import shown

KINDS = ("message", "answered", "reply", "reasoning", "call", "deferred", "decision", "result", "late_result")


def items_of(turn: Turn, records: Sequence[Record], streaming: Sequence[Fragment]) -> tuple[Item, ...]:
    """`streaming` holds the fragments of the reply that is being written, if there is one."""
    items = list(_settled_items(turn, records))
    if streaming:
        text = "".join(piece.text for piece in streaming if piece.kind == "text")
        reasoning = "".join(piece.text for piece in streaming if piece.kind == "reasoning")
        items.append(
            AssistantMessage(message_id=streaming[0].request, text=text, reasoning=reasoning, state="streaming")
        )
    return tuple(items)


def _settled_items(turn: Turn, records: Sequence[Record]) -> Iterator[Item]:
    calls = _calls(turn, records)
    reasoning: dict[str, list[str]] = defaultdict(list)
    for record in records:
        match body := record.body:
            case Fragment():
                reasoning[body.request].append(body.text)
            case Message(source="user"):
                yield UserMessage(message_id=body.message_id, text=body.text, files=body.files)
            case Message(source="person") if body.text != wording.RESUMED:
                yield Guidance(text=body.text)
            case Answered():
                yield UserMessage(
                    message_id=body.message_id, text=body.text, files=body.files, question_id=body.question_id
                )
            case Reply() if shown.is_shown(body):
                yield AssistantMessage(
                    message_id=shown.message_id_of(record),
                    text=shown.text_of(body),
                    reasoning="".join(reasoning[body.request]),
                    calls=tuple(calls[call.id] for call in body.calls),
                    state="cut_short" if body.cut_short else "done",
                )
            case Result() if body.outcome_of:
                yield LateOutcome(
                    call_id=body.outcome_of, tool=body.tool, text=body.text, failed=body.ran.outcome.failed
                )
            case LateResult():
                yield LateOutcome(call_id=body.call_id, tool=body.tool, text=body.text, failed=body.failed)


def _calls(turn: Turn, records: Iterable[Record]) -> dict[str, ShownCall]:
    """Each call as it stands after all that the records say of it."""
    calls: dict[str, ShownCall] = {}
    for body in (record.body for record in records):
        if isinstance(body, Reply):
            calls |= {c.id: ShownCall(call_id=c.id, tool=c.name, arguments=c.arguments) for c in body.calls}
        elif isinstance(body, Started | Deferral | Decision | Result) and body.call_id in calls:
            calls[body.call_id] = _after(calls[body.call_id], body)
    for pending in turn.pending:
        if call := calls.get(pending.id.partition("-")[0]):
            calls[call.call_id] = call.but(state="awaiting_approval")
    return calls


def _after(call: ShownCall, body: Started | Deferral | Decision | Result) -> ShownCall:
    match body:
        case Started():
            return call if body.arguments is None else call.but(arguments=body.arguments)
        case Deferral():
            return call.but(state="waiting")
        case Decision():
            decision = CallDecision(approved=body.approved, by=body.by, reason=body.reason)
            return call.but(decision=decision, arguments=call.arguments if body.arguments is None else body.arguments)
        case Result():
            state = "failed" if body.ran.outcome.failed else "ok"
            if call.decision and not call.decision.approved:
                state = "denied"
            return call.but(state=state, result=body.text, files=body.files, child_id=body.child_id)
