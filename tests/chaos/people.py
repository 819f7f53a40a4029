"""Those who send the messages, approve the calls and resume the turns. They note all that they do and see."""

import asyncio
import random
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

import headway

AT_ONCE = 40
BUDGET = "shared"
GRANT = 30_000
_SETTLING_SECONDS = 20


@dataclass
class Job:
    name: str
    conversation: str
    agent: str
    budgeted: bool
    in_the_backlog: bool
    turn_ids: set = field(default_factory=set)
    cancelled: bool = False
    note: str | None = None  # A steering message.
    ended: headway.Turn | None = None


class People:
    def __init__(self, seed, turns, havoc, fleet, is_current):
        """Only what 0.1 has is used, unless `is_current`."""
        chance, shared = random.Random(seed), [f"talk-{n}" for n in range(turns // 8 + 1)]
        self.jobs = [
            Job(
                name=f"job-{n}",
                conversation=chance.choice(shared) if n and chance.random() < 0.4 else f"alone-{n}",
                agent=chance.choice(["default", "default", "solo", "newcomer"]),
                budgeted=is_current and chance.random() < 0.3,
                in_the_backlog=n > 0 and chance.random() < 0.15,
            )
            for n in range(turns)
        ]
        self.sent = defaultdict(list)  # By conversation, in order.
        self.approved = set()
        self.stops = []  # Each turn that was found stopped.
        self.left_alone = []  # Each that was still stopped when all was calm, with the workers that then lived.
        self.resumes = Counter()
        self.budgets = []
        self._seed, self._havoc, self._fleet, self._is_current = seed, havoc, fleet, is_current
        self._slots, self._sending = asyncio.Semaphore(AT_ONCE), defaultdict(asyncio.Lock)

    def progress(self):
        return sum(job.ended is not None for job in self.jobs) / len(self.jobs)

    async def work(self, client):
        self._client = client
        if self._is_current:
            await client.set_budget(BUDGET, max_total_tokens=GRANT)
        await asyncio.gather(*map(self._see_to, self.jobs))
        if self._is_current:
            self.budgets.append(await _until_heard(client.budget, BUDGET))

    async def _see_to(self, job):
        chance = random.Random(f"{self._seed} {job.name} person")
        if job.in_the_backlog:
            await self._havoc.backlog.wait()
        async with asyncio.Semaphore() if job.in_the_backlog else self._slots:
            if job.agent == "newcomer" and not self._fleet.has_newcomer:
                job.agent = "solo"
            async with self._sending[job.conversation]:
                handles = await asyncio.gather(*(self._send(job) for _ in range(chance.choice([1, 1, 5]))))
                self.sent[job.conversation].append(job.name)
            steered = job.name != "job-0" and await self._meddle(job, handles[0], chance)
            following = asyncio.create_task(self._see_through(job, handles[0], chance))
            await asyncio.wait([following], timeout=30)  # One that waits long gives up its place.
        ended = await following
        if steered:
            await self._see_through(job, steered, chance)
        job.turn_ids, job.ended = {handle.turn_id for handle in [*handles, await self._send(job)]}, ended

    def _send(self, job, text=None, **more):
        more |= {"budget": BUDGET, "labels": {"budget": BUDGET}} if job.budgeted else {}
        text = text or job.name
        return _until_heard(self._client.start, job.agent, text, conversation=job.conversation, message_id=text, **more)

    async def _meddle(self, job, turn, chance):
        """Gives a handle on its steering message, if it sends one."""
        whim = chance.choice([None] * 7 + ["cancel", "escalate", "resume"] + ["steer", "send"] * self._is_current)
        if whim is None:
            return None
        await asyncio.sleep(chance.uniform(0, 2))
        if whim in ("steer", "send"):
            job.note = f"note-{job.name}."
            if whim == "send":
                return await self._send(job, job.note, if_busy="steer")
            return await _until_heard(turn.steer, job.note, message_id=job.note)
        job.cancelled = whim == "cancel"
        self.resumes[job.conversation] += 1
        return await _until_heard(getattr(turn, whim))

    async def _see_through(self, job, turn, chance):
        while not (state := await _until_heard(turn.wait)).status.ended:
            if not state.pending:
                await self._help(job, turn, state, chance)
            elif chance.random() < 0.7:
                self.approved.add(state.pending[0].arguments["what"])
                await _until_heard(turn.approve, state.pending[0].id)
            else:
                await _until_heard(turn.deny, state.pending[0].id)
        return state

    async def _help(self, job, turn, state, chance):
        self.stops.append(state)
        if state.stop.code == "OUTCOME_UNKNOWN" and chance.random() < 0.5 and not await self._stays(turn, state):
            return
        if state.stop.code == "LIMIT_REACHED" and self._is_current:
            self.budgets.append(budget := await _until_heard(self._client.budget, BUDGET))
            if budget.total_tokens >= budget.max_total_tokens:
                await _until_heard(self._client.set_budget, BUDGET, max_total_tokens=budget.total_tokens + GRANT)
        self.resumes[job.conversation] += 1
        await _until_heard(turn.resume, "Go on.")

    async def _stays(self, turn, state):
        """Leaves it alone until the havoc is over, to see whether it goes on by itself."""
        calm_seconds = 0
        while calm_seconds < _SETTLING_SECONDS:
            await asyncio.sleep(1)
            calm_seconds += self._havoc.over.is_set()
            if (await _until_heard(turn.status)).revision != state.revision:
                return False
        self.left_alone.append((state, self._fleet.living))
        return True


async def _until_heard(action, *arguments, **options):
    """As a person would while something is unreachable. The run's own deadline bounds it."""
    while True:
        with suppress(headway.Unavailable):
            try:
                return await action(*arguments, **options)
            except headway.HeadwayError as error:
                if "Temporal refused" not in str(error):  # A server that is being killed may say anything.
                    raise
        await asyncio.sleep(0.5)
