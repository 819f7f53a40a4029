"""A turn's events, read from the store's log. They are numbered, so a reader can stop and go on."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from headway._store.ledger import Ledger
from headway._types.errors import StoreUnreachable
from headway._types.records import Message, Record, Result
from headway._types.turn import Event

KINDS = (
    "status",
    "request",
    "text",
    "response",
    "call",
    "result",
    "late_result",
    "summary",
    "decision",
    "message",
    "progress",
)
_PRIVATE = {"kind", "asked", "ran", "holder", "effect", "signature", "masked", "upto", "pinned", "clip", "files_upto"}
_PAGE = 500
_EVERY_SECONDS = 0.05


async def follow(store: Ledger, turn_id: str, after: int, until: "asyncio.Future[Any]") -> AsyncIterator[Event]:
    while True:
        last_look, page = until.done(), []
        with suppress(StoreUnreachable):
            page = await store.records_of(turn_id, KINDS, after, _PAGE)
        for record in page:
            after = record.id
            if not isinstance(record.body, Message):
                yield _event(record)
            elif record.body.source == "person":
                yield Event(number=record.id, kind="guidance", data={"text": record.body.text})
        if len(page) < _PAGE:
            if last_look:
                return
            await asyncio.wait([until], timeout=_EVERY_SECONDS)


def _event(record: Record) -> Event:
    data = record.body.model_dump(
        mode="json", exclude=_PRIVATE | ({"arguments"} if record.body.kind == "call" else set())
    )
    if isinstance(record.body, Result):
        data["failed"] = record.body.ran.outcome.failed
    return Event(number=record.id, kind=record.body.kind, data=data)
