"""A turn's events, read from the store's log. They are numbered, so a reader can stop and go on."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

from headway._store.ledger import Ledger
from headway._types.errors import StoreUnreachable
from headway._types.records import Answered, Awaited, Concluded, Message, Record, Result, Started, Summary
from headway._types.turn import Event

_OWN = ("status", "request", "text", "response", "call", "progress", "result", "summary", "message", "answer")
_FOR_THE_FAMILY = ("late_result", "decision", "awaited", "question", "answered")  # A turn has its sub-agents' too.
KINDS = (*_OWN, *_FOR_THE_FAMILY)
_PRIVATE = {"kind", "asked", "ran", "holder", "effect", "signature", "masked", "unchecked", "source"}
_PRIVATE |= {"upto", "pinned", "clip", "files_upto"}
_PAGE = 500
_EVERY_SECONDS = 0.05


async def follow(
    store: Ledger, turn_id: Callable[[], str], after: int, subagents: bool, until: "asyncio.Future[Any]"
) -> AsyncIterator[Event]:
    """`turn_id` changes when another turn takes this one's message."""
    read = store.records_of_tree if subagents else store.records_of
    while True:
        last_look, top, page = until.done(), turn_id(), []
        with suppress(StoreUnreachable):
            page = await read(top, KINDS, after, _PAGE)
            for record in page:
                if (record.turn_id == top or record.body.kind in _OWN) and (event := await _event(store, record)):
                    yield event
                after = record.id
        if len(page) < _PAGE:
            if last_look:
                return
            await asyncio.wait([until], timeout=_EVERY_SECONDS)


async def _event(store: Ledger, record: Record) -> Event | None:
    body = record.body
    kind: str = body.kind
    data = body.model_dump(mode="json", exclude=_PRIVATE)
    match body:
        case Message(source="headway"):
            return None
        case Message(source="person"):
            kind, data = "guidance", {"text": body.text}
        case Message() | Answered():
            kind, data = "message", {"question_id": None, **data}
        case Started():
            del data["arguments"]
        case Result():
            data["failed"] = body.ran.outcome.failed
        case Summary(unchecked=True):
            data["text"] = ""
        case Awaited(call=call):
            kind, data = "pending", {"call_id": call.id.partition("-")[0], **call.model_dump(mode="json")}
        case Concluded():
            turn = await store.turn(record.turn_id)
            data = {"output": turn and turn.view.output}
    return Event(number=record.id, kind=kind, data=data, turn_id=record.turn_id)
