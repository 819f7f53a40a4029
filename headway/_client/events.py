"""Events, read from the store's log. They are numbered, so a reader can stop and go on."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import suppress
from typing import Any

from headway._client.connection import Connection
from headway._client.record_watch import RecordWatch
from headway._client.waiter import Waiter
from headway._store.ledger import Ledger
from headway._store.ledger.reading import Cursor
from headway._types.errors import StoreUnreachable
from headway._types.records import Concluded, Record, Reply, Started, StatusChange
from headway._types.turn import Event, Status
from headway.policies.context import shown

_PAGE = 500
_LOOK_SECONDS = 20  # In case the shared poll has missed a record.
_IDLE_LOOK_SECONDS = 300
_RETRY_SECONDS = 0.5
_REMEMBERED_TURNS = 100


async def follow(
    store: Ledger, record_watch: RecordWatch, turn_id: Callable[[], str], after: int, subagents: bool, waiter: Waiter
) -> AsyncGenerator[Event, None]:
    """Follows one turn. `turn_id` changes when another turn takes this one's message."""
    reader = _EventReader(store)
    root: str | None = None
    is_caught_up = False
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
                news = await record_watch.news_after(Cursor("turn_id", top, after)) if is_caught_up else None
                page = await store.turn_events(top, after, _PAGE, subagents) if news is None else news
                is_caught_up = len(page) < _PAGE and not subagents
                for record in page:
                    if isinstance(record.body, StatusChange) and record.body.status.needs_person:
                        waiter.look_now()
                    if event := await reader.event_of(record, is_a_subagents=record.turn_id != top):
                        yield event
                    after = record.id
                pause = _LOOK_SECONDS
            if len(page) < _PAGE:
                if is_last_look:
                    return
                await _until_set(waiter.follower, pause)


async def follow_conversation(
    connection: Connection, conversation_id: str, owner: str | None, after: int, subagents: bool
) -> AsyncGenerator[Event, None]:
    """Follows a conversation through all its turns, until the caller stops."""
    store = await connection.workers_store()
    with suppress(StoreUnreachable):  # The conversation's next message does this too.
        await connection.serve_open_turns(conversation_id)
    reader = _EventReader(store)
    has_heard_news = False
    is_caught_up = False
    with connection.record_watch.of(conversation_id) as has_news:
        while True:
            has_news.clear()
            pause = _RETRY_SECONDS
            with suppress(StoreUnreachable):  # The store is tried again after a short pause.
                cursor = Cursor("conversation_id", conversation_id, after, owner)
                news = await connection.record_watch.news_after(cursor) if is_caught_up else None
                if news is None:
                    page = await store.conversation_events(conversation_id, owner, after, _PAGE, subagents)
                else:
                    page = [(record, False) for record in news]
                is_caught_up = len(page) < _PAGE and not subagents
                for record, is_a_subagents in page:
                    if event := await reader.event_of(record, is_a_subagents):
                        yield event
                    after = record.id
                # A server may hold thousands of idle followers, so only one that has just had news looks again soon.
                quiet_seconds = _LOOK_SECONDS if page and has_heard_news else _IDLE_LOOK_SECONDS
                pause = quiet_seconds if len(page) < _PAGE else 0
            await _until_set(has_news, pause)
            has_heard_news = has_news.is_set()


async def _until_set(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


class _EventReader:
    """Turns records into events, and fetches what a record lacks."""

    def __init__(self, store: Ledger) -> None:
        self._store = store
        self._arguments: dict[str, Mapping[str, dict[str, Any]]] = {}  # Of each turn's latest calls, by turn id.

    async def event_of(self, record: Record, is_a_subagents: bool) -> Event | None:
        body = record.body
        if is_a_subagents and body.kind in shown.FOR_THE_FAMILY:
            return None
        looked_up: object = None
        match body:
            case Reply():
                self._remember(record.turn_id, body)
            case Started():
                if body.call_id not in self._arguments.get(record.turn_id, {}):  # The reader began after the reply.
                    self._remember(record.turn_id, await self._store.reply_before(record))
                looked_up = self._arguments[record.turn_id].get(body.call_id, {})
            case StatusChange(status=Status.QUEUED):
                turn = await self._store.turn(record.turn_id)
                looked_up = shown.message_of(turn) if turn else None
            case Concluded():
                turn = await self._store.turn(record.turn_id)
                looked_up = turn.view.output if turn else None
        return shown.event_of(record, looked_up)

    def _remember(self, turn_id: str, reply: Reply | None) -> None:
        if len(self._arguments) >= _REMEMBERED_TURNS:
            self._arguments.clear()
        self._arguments[turn_id] = shown.arguments_by_call(reply) if reply else {}
