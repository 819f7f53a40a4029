"""Deletes conversations while their users write to them.

These conversations are kept apart from the others, whose records the checks need. Each begins as an imported greeting,
so a conversation that still has its greeting has not been deleted. Those for `headway delete --older-than` are
backdated, which lets the command be given an age that no other conversation has.
"""

import asyncio
import json
import random
import time
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy.exc import OperationalError

import headway
from tests.chaos.jobs import BACKLOG, BEFORE_DELETE, RETURNING
from tests.chaos.retrying import noting_errors, until_heard

GREETING = "Hello from long ago."
OLD = "old-"
_OLD_CONVERSATIONS = 80  # The command must take long enough for users to come back while it runs.
_RETURNING_USERS = 8
_DAY_SECONDS = 86400


@dataclass
class Visit:
    """One message to a conversation that someone deletes."""

    name: str
    conversation: str
    cue: str | None = None
    sent_at: float | None = None
    accepted_at: float | None = None
    had_greeting: bool = False  # Just after the message was accepted.
    deleted_at: float | None = None  # When `client.delete` returned.
    outcome: headway.Turn | None = None


class Deletions:
    def __init__(self, seed, turns, site, store, havoc):
        self._chance = random.Random(f"{seed} deletions")
        self._site = site
        self._store = store
        self._havoc = havoc
        # No worker is up during the backlog, so the first message is sure to be unopened when its delete comes.
        cues = [BACKLOG, *(f"{BEFORE_DELETE}{n}" for n in range(2 + turns // 50))]
        self.named = [Visit(f"{BEFORE_DELETE}{n}", f"named-{n}", cue) for n, cue in enumerate(cues)]
        self.old = [f"{OLD}{n}" for n in range(_OLD_CONVERSATIONS)]
        chosen = self._chance.sample(self.old, _RETURNING_USERS)
        self.returning = [Visit(f"{RETURNING}{n}", conversation) for n, conversation in enumerate(chosen)]
        self.swept = None  # What the command said that it deleted.
        self.errors = []

    @property
    def cues(self):
        return [RETURNING, *(visit.cue for visit in self.named)]

    @property
    def visits(self):
        return [*self.named, *self.returning]

    async def prepare(self, client):
        self._client = client
        messages = [{"role": "user", "content": GREETING}, {"role": "assistant", "content": "Hello."}]
        for conversation in [*self.old, *(visit.conversation for visit in self.named)]:
            await client.import_messages("solo", conversation, messages)
        self._store.backdate(OLD, 2 * _DAY_SECONDS)

    async def work(self):
        await asyncio.gather(self._sweep_as_users_return(), *map(self._send_and_delete, self.named))

    async def _send_and_delete(self, visit):
        """Asks until the delete succeeds, so that one attempt comes just as the turn ends."""
        await self._havoc.cues[visit.cue].wait()
        with noting_errors(self.errors, visit.name):
            turn = await self._send(visit)
            while not await self._delete(visit.conversation):
                await asyncio.sleep(0.3)
            visit.deleted_at = time.monotonic()
            await self._follow(visit, turn)

    async def _delete(self, conversation):
        try:
            await until_heard(self._client.delete, conversation)
        except headway.Conflict:
            return False
        except headway.NotFound:  # An earlier attempt succeeded, and an outage took its answer.
            pass
        return True

    async def _sweep_as_users_return(self):
        await self._havoc.cues[RETURNING].wait()
        early, *late = self.returning
        with noting_errors(self.errors, "headway delete --older-than"):
            early_turn = await self._send(early)
            sweeping = asyncio.create_task(self._sweep())
            while not (sweeping.done() or await asyncio.to_thread(self._sweep_has_begun)):
                await asyncio.sleep(0.02)
            late_turns = await asyncio.gather(*map(self._send, late))
            await asyncio.gather(sweeping, *map(self._follow, self.returning, [early_turn, *late_turns]))

    async def _sweep(self):
        while True:
            done = await asyncio.to_thread(self._site.run, "delete", "--older-than", "1", "--json")
            printed = json.loads(done.stdout or "{}")
            if "deleted" in printed:
                self.swept = printed["deleted"]
                return
            await asyncio.sleep(2)  # The store or Temporal is down.

    def _sweep_has_begun(self):
        with suppress(OperationalError):  # The store is down, and the caller asks again.
            return self._store.count_conversations(OLD) < len(self.old)
        return False

    async def _send(self, visit):
        visit.sent_at = time.monotonic()
        ids = {"conversation": visit.conversation, "message_id": visit.name}
        turn = await until_heard(self._client.start, "solo", visit.name, **ids)
        visit.accepted_at = time.monotonic()
        with suppress(headway.NotFound):  # It has been deleted, and no worker has begun it afresh.
            page = await until_heard(self._client.messages, visit.conversation)
            visit.had_greeting = any(message["content"] == GREETING for message in page)
        return turn

    async def _follow(self, visit, turn):
        visit.outcome = await until_heard(turn.wait)
        if not visit.outcome.status.ended:
            await until_heard(turn.cancel)
