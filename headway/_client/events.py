"""A turn's events, read from the store's log. They are numbered, so a reader can stop and go on."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress

from headway._client.record_watch import RecordWatch
from headway._client.waiter import Waiter
from headway._store.ledger import Ledger
from headway._types.errors import StoreUnreachable
from headway._types.records import Answered, Awaited, Concluded, Message, Record, Result, Started, StatusChange, Summary
from headway._types.turn import Event

_OWN = (
    "status",
    "request",
    "text",
    "response",
    "call",
    "progress",
    "result",
    "summary",
    "message",
    "answer",
    "deferred",
)
_FOR_THE_FAMILY = ("late_result", "decision", "awaited", "question", "answered")  # A turn has its sub-agents' too.
KINDS = (*_OWN, *_FOR_THE_FAMILY)
_PRIVATE = {"kind", "asked", "ran", "holder", "released", "effect", "signature", "masked", "unchecked", "source"}
_PRIVATE |= {"upto", "pinned", "clip", "files_upto", "found"}
_PAGE = 500
_LOOK_SECONDS = 20  # In case the shared poll has missed a record.
_RETRY_SECONDS = 0.5


async def follow(
    store: Ledger, record_watch: RecordWatch, turn_id: Callable[[], str], after: int, subagents: bool, waiter: Waiter
) -> AsyncGenerator[Event, None]:
    """`turn_id` changes when another turn takes this one's message."""
    read = store.records_of_tree if subagents else store.records_of
    root: str | None = None
    while True:
        is_last_look = waiter.is_done
        top = turn_id()
        page = []
        pause = _RETRY_SECONDS
        if subagents and root is None:
            with suppress(StoreUnreachable):  # The turn's own records wake this until the store knows the turn.
                stored = await store.turn(top)
                root = stored.root_conversation_id if stored else None
        with record_watch.of(root or top) as waiter.follower:
            with suppress(StoreUnreachable):  # The store is tried again after a short pause.
                page = await read(top, KINDS, after, _PAGE)
                pause = _LOOK_SECONDS
                for record in page:
                    if isinstance(record.body, StatusChange) and record.body.status.needs_person:
                        waiter.look_now()
                    if (record.turn_id == top or record.body.kind in _OWN) and (event := await _event(store, record)):
                        yield event
                    after = record.id
            if len(page) < _PAGE:
                if is_last_look:
                    return
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await waiter.follower.wait()


async def _event(store: Ledger, record: Record) -> Event | None:
    body = record.body
    kind: str = body.kind
    data = body.model_dump(mode="json", exclude=_PRIVATE)
    match body:
        case Message(source="headway"):
            return None
        case Message(source="person"):
            kind = "guidance"
            data = {"text": body.text}
        case Message() | Answered():
            kind = "message"
            data = {"question_id": None, **data}
        case Started():
            del data["arguments"]
        case Result(outcome_of=call_id) if call_id:
            kind = "late_result"
            data = {"call_id": call_id, "tool": body.tool, "preview": body.tool, "text": body.text}
            data["failed"] = body.ran.outcome.failed
        case Result():
            data["failed"] = body.ran.outcome.failed
        case Summary(unchecked=True):
            data["text"] = ""
        case Awaited(call=call):
            kind = "pending"
            data = {"call_id": call.id.partition("-")[0], **call.model_dump(mode="json")}
        case Concluded():
            turn = await store.turn(record.turn_id)
            data = {"output": turn and turn.view.output}
    return Event(number=record.id, kind=kind, data=data, turn_id=record.turn_id)
