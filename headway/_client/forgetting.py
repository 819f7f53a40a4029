"""Erases an owner from the store and from Temporal.

Deleting a conversation from the store lists its workflows as *leftovers* in the same transaction, and a leftover is
removed only once Temporal no longer has it. So a `forget` that is cut short can simply be run again.
"""

import asyncio
from contextlib import suppress

from temporalio.service import RPCError

from headway._client.connection import Connection
from headway._store.scrubbing import scrub_file
from headway._temporal import erasing
from headway._temporal.executions import plain_errors
from headway._types.conversations import Forgotten
from headway._types.errors import NotFound
from headway._types.requests import id_prefix_of
from headway._types.stored import Namespace
from headway.workers import embedded

_ROUNDS = 3  # A message may have been on its way while the last round ran.
_PAGE = 500
_DELETION_SECONDS = 120


async def forget(connection: Connection, owner: str) -> Forgotten:
    await connection.workers_store()
    with plain_errors():
        return await _Erasure(connection, owner, await connection.namespaces.of(connection.temporal)).run()


class _Erasure:
    def __init__(self, connection: Connection, owner: str, here: Namespace | None) -> None:
        self._connection = connection
        self._store = connection.store
        self._owner = owner
        self._here = here
        self._conversations = 0
        self._workflows = 0
        self._remaining: dict[str, str] = {}  # By subject, so that a later round's news replaces an earlier one's.

    async def run(self) -> Forgotten:
        for _ in range(_ROUNDS):
            await self._note_unheard_workflows()
            await self._erase_conversations()
            await self._erase_leftovers()
            if not await self._store.owned_by(self._owner, 1):
                break
        else:
            self._remaining["messages"] = "new messages keep coming from this owner; stop them, and run this again"
        await self._store.anonymise_usage(self._owner)
        await self._note_what_stays()
        await self._scrub_files()
        return Forgotten(
            conversations=self._conversations, workflows=self._workflows, remaining=tuple(self._remaining.values())
        )

    async def _note_unheard_workflows(self) -> None:
        """A client without the store may have sent a message that no worker has opened."""
        try:
            found = await erasing.listed_with_prefix(self._connection.temporal, id_prefix_of(self._owner))
        except RPCError as error:
            self._note_failed_listing(error)
            return
        for workflow_id in found:
            await self._store.note_leftover(self._owner, workflow_id, self._here)

    async def _erase_conversations(self) -> None:
        is_full_page = True
        while is_full_page:
            page = await self._store.owned_by(self._owner, _PAGE)
            is_full_page = len(page) == _PAGE
            for conversation_id in page:
                for turn in await self._store.open_turns_of(conversation_id):
                    await erasing.terminate(self._connection.temporal, turn.id)
                self._conversations += await self._store.erase_conversation(conversation_id, self._owner)

    async def _erase_leftovers(self) -> None:
        slow = 0
        after = ""
        while page := await self._store.leftovers_of(self._owner, self._here, after, _PAGE):
            slow += await self._erase_from_temporal(page)
            after = page[-1]
        self._remaining.pop("deletions", None)
        if slow:
            self._remaining["deletions"] = f"Temporal has yet to delete {slow} workflow(s); run this again later"

    async def _erase_from_temporal(self, workflow_ids: list[str]) -> int:
        """Gives how many of them Temporal still has."""
        temporal = self._connection.temporal
        listed: set[erasing.Run] | None = None
        try:
            listed = await erasing.other_runs(temporal, workflow_ids)
        except RPCError as error:
            self._note_failed_listing(error)
        eraser = erasing.Eraser(temporal)
        await eraser.delete(workflow_ids, listed or ())
        still_there = await eraser.still_there(_DELETION_SECONDS)
        self._workflows += eraser.workflows
        if listed is not None:  # Otherwise the next `forget` must look for their other runs.
            await self._store.remove_leftovers(self._owner, [each for each in workflow_ids if each not in still_there])
        return len(still_there)

    def _note_failed_listing(self, error: RPCError) -> None:
        self._remaining["listing"] = (
            f"Temporal could not list workflows ({error.message}), so it may have runs that the store does not know of"
        )

    async def _note_what_stays(self) -> None:
        elsewhere = await self._store.leftovers_elsewhere(self._owner, self._here) if self._here else {}
        for namespace, count in elsewhere.items():
            self._remaining[namespace] = f"{count} workflow(s) are on {namespace}; run this again against that server"
        with suppress(NotFound):
            await self._store.budget(self._owner)
            self._remaining["budget"] = "a budget has this owner's name, and is kept so that it cannot be spent again"

    async def _scrub_files(self) -> None:
        busy = "{} is busy, or its disk is full, so deleted text may still be in its free space; run this again"
        if not await self._store.scrub():
            self._remaining["store"] = busy.format(self._store.file)
        if self._connection.server:
            database = embedded.database_in(self._connection.project.home)
            if not await asyncio.to_thread(scrub_file, database):
                self._remaining["server"] = busy.format(database)
