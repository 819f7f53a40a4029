"""Those who deal with the waiting jobs from outside: each sends its job's result twice, and may ask for news first."""

import asyncio
import random

from tests.chaos import journal
from tests.chaos.jobs import WAITING
from tests.chaos.retrying import noting_errors, resume_unless_stale, until_heard


class Outsiders:
    def __init__(self, seed, jobs, folder, store):
        self.accepted = {}  # By job: how many of its results `complete` accepted.
        self.errors = []
        self._seed = seed
        self._jobs = [job for job in jobs if job.name.startswith(WAITING)]
        self._folder = folder
        self._store = store

    async def work(self, client):
        self._client = client
        await asyncio.gather(*map(self._see_to, self._jobs))

    async def _see_to(self, job):
        chance = random.Random(f"{self._seed} {job.name} outsider")
        with noting_errors(self.errors, job.name):
            while job.sent_at is None:
                await asyncio.sleep(0.2)
            await asyncio.gather(self._ask_for_news(job, chance), self._send_the_result(job, chance.uniform(0, 10)))
            while job.ended is None or await self._is_unsettled(job):
                await asyncio.sleep(1)

    async def _ask_for_news(self, job, chance):
        if chance.random() < 0.5:
            await asyncio.sleep(chance.uniform(1, 15))
            job.note = f"note-{job.name}."
            ids = {"conversation": job.conversation, "message_id": job.note}
            await until_heard(self._client.start, job.agent, job.note, **ids)

    async def _send_the_result(self, job, delay):
        def tokens():
            entries = journal.read(self._folder)
            return [entry.key for entry in entries if entry.event == "token" and entry.what == f"{job.name}/1"]

        while not (found := tokens()) and job.ended is None:
            await asyncio.sleep(0.3)
        if found:
            await asyncio.sleep(delay)
            copies = (until_heard(self._client.complete, found[0], f"did {job.name}/1") for _ in range(2))
            self.accepted[job.name] = sum(await asyncio.gather(*copies))

    async def _is_unsettled(self, job):
        """Whether a turn or an outcome is still to come. A later turn that has stopped is resumed."""
        owed, open_turns = await asyncio.to_thread(self._store.unsettled, job.conversation)
        for turn_id in open_turns:
            turn = self._client.turn(turn_id)
            if (await until_heard(turn.status)).status == "BLOCKED":
                await resume_unless_stale(turn, "Go on.")
        return owed or open_turns
