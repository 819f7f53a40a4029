"""Lists, reads, imports, forks, rewinds and deletes conversations. All of it needs the workers' store."""

import asyncio
import json
import time
import uuid
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from typing import Any

from temporalio.client import WorkflowExecutionDescription
from temporalio.service import RPCError

from headway._client.connection import Connection
from headway._client.handle import TurnHandle
from headway._client.ids import as_id, as_owner, check_page
from headway._client.importing import Import
from headway._retrying import for_up_to
from headway._setup.file import contents_of
from headway._store.ledger.deleting import Deletion
from headway._temporal import executions
from headway._temporal.abandoned import close_if_abandoned
from headway._types import temporal_names as names
from headway._types.conversations import Conversation, History
from headway._types.errors import Conflict, InvalidInput, NotFound, parse
from headway._types.records import Reply
from headway._types.requests import TurnRequest, no_such_conversation, turn_id_of
from headway._types.settings import Settings, TurnSpec
from headway._types.stored import StoredTurn
from headway._types.text import digest, instant, preview, well_formed
from headway._types.turn import Status, Turn, Usage
from headway.policies.context.chat import as_chat, files_in
from headway.policies.redaction import without_keys

MAX_IMPORTED = 10_000
MAX_IMPORTED_CHARS = 64 << 20
_IMPORT = "headway-import"
_CLOSING_SECONDS = 3
_CANCELLING_SECONDS = 20


async def conversations(connection: Connection, owner: str | None, limit: int, offset: int) -> list[Conversation]:
    check_page(limit, offset)
    return await (await connection.workers_store()).conversations_of(as_owner(owner), limit, offset)


async def history(
    connection: Connection, conversation: str, owner: str | None, limit: int, before: str | None
) -> History:
    check_page(limit, 0)
    before = None if before is None else as_id(before, "a turn's id")
    store = await connection.workers_store()
    return await store.snapshot(as_id(conversation, "a conversation's id"), as_owner(owner), limit, before)


async def file(connection: Connection, conversation: str, owner: str | None, digest: str) -> bytes:
    conversation = as_id(conversation, "a conversation's id")
    store = await connection.workers_store()
    found = await store.read_files(conversation, [as_id(digest, "a file's digest")])
    await store.check_owner(conversation, as_owner(owner))
    if digest not in found:
        raise NotFound(f"the conversation {preview(conversation)!r} has no file {preview(digest)!r}")
    return found[digest]


async def fork(connection: Connection, conversation: str, owner: str | None, before: str | None) -> str:
    before = None if before is None else as_id(before, "a turn's id")
    new_id = _new_conversation_id()
    store = await connection.workers_store()
    await store.fork(as_id(conversation, "a conversation's id"), as_owner(owner), before, new_id)
    return new_id


async def rewind(connection: Connection, conversation: str, owner: str | None, before: str) -> str:
    conversation = as_id(conversation, "a conversation's id")
    before = as_id(before, "a turn's id")
    new_id = _new_conversation_id()
    store = await connection.workers_store()
    cancelled: set[str] = set()
    async for _ in for_up_to(_CANCELLING_SECONDS):
        still_open = await store.rewind(conversation, as_owner(owner), before, new_id)
        if not still_open:
            return new_id
        for turn_id in set(still_open) - cancelled:
            await TurnHandle(connection, turn_id).cancel("the conversation was rewound")
            cancelled.add(turn_id)
    raise Conflict(f"a turn of {preview(conversation)} is being cancelled, and has yet to end; try again in a moment")


async def latest(connection: Connection, conversation: str, owner: str | None) -> str:
    store = await connection.workers_store()
    return await store.latest_version(as_id(conversation, "a conversation's id"), as_owner(owner))


def _new_conversation_id() -> str:
    return f"conv-{uuid.uuid4().hex[:20]}"


async def messages(
    connection: Connection, conversation: str, owner: str | None, limit: int, offset: int
) -> list[dict[str, Any]]:
    check_page(limit, offset)
    store = await connection.workers_store()
    conversation = as_id(conversation, "a conversation's id")
    page = await store.said_in(conversation, as_owner(owner), limit, offset)
    if not (page or await store.latest_turn(conversation)):
        raise no_such_conversation(conversation)
    digests = {file.digest for record in page for file in files_in(record)}
    contents = await store.read_files(conversation, digests) if digests else {}
    return await asyncio.to_thread(lambda: [as_chat(record, contents) for record in page])


async def import_messages(
    connection: Connection,
    agent: str,
    conversation: str,
    owner: str | None,
    given: Sequence[Mapping[str, Any]] | str | bytes,
) -> None:
    as_id(conversation, "a conversation's id")
    parse(TurnRequest, {"agent": agent, "conversation_id": conversation, "message": _IMPORT}, "cannot import")
    if connection.project.defines_agents:
        connection.project.agent(agent)
    turn_id = turn_id_of(conversation, _IMPORT, as_owner(owner))
    now = time.time()
    text = await asyncio.to_thread(_as_text, given, connection.project.config.secrets())
    read = await asyncio.to_thread(lambda: Import(turn_id, json.loads(text)))
    view = Turn(
        turn_id=turn_id,
        conversation_id=conversation,
        message_id=_IMPORT,
        agent=agent,
        owner=owner,
        status=Status.COMPLETED,
        usage=Usage(steps=sum(isinstance(entry, Reply) for entry in read.entries)),
        started_at=instant(now),
        ended_at=instant(now),
    )
    turn = StoredTurn(
        view=view,
        message="",
        spec=TurnSpec(agent=agent, settings=Settings()),
        fingerprint=digest(agent, text, length=20),
        root_conversation_id=conversation,
        parent_id=None,
        started_at=now,
    )
    await (await connection.workers_store()).import_turn(turn, read.entries, contents_of(read.files))


async def delete(connection: Connection, conversation: str, owner: str | None) -> None:
    store = await connection.workers_store()
    conversation = as_id(conversation, "a conversation's id")
    await store.check_owner(conversation, as_owner(owner))
    await close_abandoned(connection, [turn.id for turn in await store.open_turns_of(conversation)])
    closed = await closed_among(connection, await store.just_ended(conversation))
    match await store.delete_conversation(conversation, None, closed, owner):
        case Deletion.MISSING:
            raise no_such_conversation(conversation)
        case Deletion.OPEN:
            raise Conflict(f"a turn of {preview(conversation)} is still open; cancel it, or wait for it")
        case Deletion.ARRIVING:
            raise Conflict(f"a message with files is on its way to {preview(conversation)}; try again in a minute")


async def closed_among(connection: Connection, turn_ids: Set[str]) -> set[str]:
    """Those whose workflows have closed, or do so in a moment. A turn ends in the store just before that."""
    temporal = connection.temporal
    still_open = set(turn_ids)
    woken: set[str] = set()
    async for _ in for_up_to(_CLOSING_SECONDS):
        for turn_id in sorted(still_open):
            described = await executions.describe(temporal, turn_id)
            if described is None or described.status not in executions.OPEN:
                still_open.remove(turn_id)
            elif turn_id not in woken and await _sleeps_on_another_turn(described):
                woken.add(turn_id)
                with suppress(RPCError):  # It has closed meanwhile, or the next look meets the same trouble.
                    await temporal.get_workflow_handle(turn_id).signal(names.WAKE)
        if not still_open:
            break
    return set(turn_ids) - still_open


async def _sleeps_on_another_turn(described: WorkflowExecutionDescription) -> bool:
    """A signal to a workflow that is about to close would only make it try again."""
    return names.MEMO_JOINED in await described.memo() and not described.raw_description.HasField(
        "pending_workflow_task"
    )


async def close_abandoned(connection: Connection, turn_ids: Sequence[str]) -> None:
    """The store does not hear of a termination."""
    for turn_id in turn_ids:
        with suppress(Conflict):  # The turn is another server's, and stays open.
            await close_if_abandoned(connection.temporal, connection.store, connection.namespaces, turn_id)


def _as_text(given: object, secrets: Sequence[str]) -> str:
    if isinstance(given, str | bytes):
        given = _from_json(given)
    if not isinstance(given, list | tuple) or len(given) > MAX_IMPORTED:
        raise InvalidInput(f"messages must be a list of at most {MAX_IMPORTED:,}")
    try:
        text = well_formed(json.dumps(given, allow_nan=False, ensure_ascii=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(
            f"messages must be plain JSON, as a framework saves them, and not its objects: {error}"
        ) from None
    if len(text) > MAX_IMPORTED_CHARS:
        raise InvalidInput(f"the messages are over the limit of {MAX_IMPORTED_CHARS >> 20} MiB")
    return without_keys(text, secrets)


def _from_json(text: str | bytes) -> object:
    if len(text) > MAX_IMPORTED_CHARS:
        raise InvalidInput(f"the messages are over the limit of {MAX_IMPORTED_CHARS >> 20} MiB")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"messages must be a list, or a list as JSON text: {error}") from None
