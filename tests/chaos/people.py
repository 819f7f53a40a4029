"""Those who send the messages, approve the calls and resume the turns. They note all that they do and see."""

import asyncio
import random
import time
from collections import Counter, defaultdict

from tests.chaos.jobs import POISONED, THROTTLED, TWO_OPERATORS
from tests.chaos.operators import resume_twice
from tests.chaos.retrying import noting_errors, resume_unless_stale, until_heard

AT_ONCE = 40
BUDGET = "shared"
GRANT = 30_000
_SETTLING_SECONDS = 20


class People:
    def __init__(self, seed, jobs, havoc, fleet, has_0_2):
        """Only what 0.1 has is used, unless the workers have the features of 0.2."""
        self.jobs = jobs
        self.sent = defaultdict(list)  # By conversation, in order.
        self.approved = set()
        self.stops = []  # Each turn that was found stopped.
        self.left_alone = []  # Each that was still stopped when all was calm, with the workers that then lived.
        self.resumes = Counter()
        self.budgets = []
        self.late_resumes = []
        self.errors = []
        self._seed = seed
        self._havoc = havoc
        self._fleet = fleet
        self._has_0_2 = has_0_2
        self._slots = asyncio.Semaphore(AT_ONCE)
        self._sending = defaultdict(asyncio.Lock)

    @property
    def cues(self):
        return [job.cue for job in self.jobs if job.cue]

    def progress(self):
        """Staged jobs wait for the havoc, so the havoc must not wait for them."""
        ended = [job.ended is not None for job in self.jobs if not job.is_staged]
        return sum(ended) / len(ended)

    async def work(self, client):
        self._client = client
        if self._has_0_2:
            await client.set_budget(BUDGET, max_total_tokens=GRANT)
        await asyncio.gather(*map(self._see_to, self.jobs))
        if self._has_0_2:
            self.budgets.append(await until_heard(client.budget, BUDGET))

    async def _see_to(self, job):
        if job.cue:
            await self._havoc.cues[job.cue].wait()
            await asyncio.sleep(job.delay)
        with noting_errors(self.errors, job.name):
            await self._send_and_follow(job)

    async def _send_and_follow(self, job):
        chance = random.Random(f"{self._seed} {job.name} person")
        async with asyncio.Semaphore() if job.cue else self._slots:
            if job.agent == "newcomer" and not self._fleet.has_newcomer:
                job.agent = "solo"
            async with self._sending[job.conversation]:
                job.sent_at = time.monotonic()
                handles = await asyncio.gather(*(self._send(job) for _ in range(chance.choice([1, 1, 5]))))
                self.sent[job.conversation].append(job.name)
            steered = job.name != "job-0" and not job.is_staged and await self._meddle(job, handles[0], chance)
            following = asyncio.create_task(self._see_through(job, handles[0], chance))
            await asyncio.wait([following], timeout=30)  # One that waits long gives up its place.
        ended = await following
        if steered:
            await self._see_through(job, steered, chance)
        job.turn_ids, job.ended = {handle.turn_id for handle in [*handles, await self._send(job)]}, ended

    def _send(self, job, text=None, **more):
        more |= {"budget": BUDGET, "labels": {"budget": BUDGET}} if job.budgeted else {}
        text = text or job.name
        return until_heard(self._client.start, job.agent, text, conversation=job.conversation, message_id=text, **more)

    async def _meddle(self, job, turn, chance):
        """Gives a handle on its steering message, if it sends one."""
        whim = chance.choice([None] * 7 + ["cancel", "escalate", "resume"] + ["steer", "send"] * self._has_0_2)
        if whim is None:
            return None
        await asyncio.sleep(chance.uniform(0, 2))
        if whim in ("steer", "send"):
            job.note = f"note-{job.name}."
            if whim == "send":
                return await self._send(job, job.note, if_busy="steer")
            return await until_heard(turn.steer, job.note, message_id=job.note)
        job.cancelled = whim == "cancel"
        self.resumes[job.conversation] += 1
        if whim == "resume":
            await resume_unless_stale(turn)
        else:
            await until_heard(getattr(turn, whim))
        return None

    async def _see_through(self, job, turn, chance):
        while not (state := await until_heard(turn.wait)).status.ended:
            if not state.pending:
                await self._help(job, turn, state, chance)
            elif chance.random() < 0.7:
                self.approved.add(state.pending[0].arguments["what"])
                await until_heard(turn.approve, state.pending[0].id)
            else:
                await until_heard(turn.deny, state.pending[0].id)
        return state

    async def _help(self, job, turn, state, chance):
        self.stops.append(state)
        if job.first_stop is None:
            job.first_stop = state
            job.first_stop_at = time.monotonic()
        if job.name.startswith((POISONED, THROTTLED)):  # A resume would only meet the same trouble again.
            job.cancelled = True
            await until_heard(turn.cancel)
        elif job.name.startswith(TWO_OPERATORS) and state is job.first_stop:
            self.resumes[job.conversation] += 2
            if late_resume := await resume_twice(self._client, job, turn, chance):
                self.late_resumes.append(late_resume)
        else:
            await self._resume(job, turn, state, chance)

    async def _resume(self, job, turn, state, chance):
        may_go_on_by_itself = state.stop.code == "OUTCOME_UNKNOWN" and not job.name.startswith(TWO_OPERATORS)
        if may_go_on_by_itself and chance.random() < 0.5 and not await self._stays(turn, state):
            return
        if state.stop.code == "LIMIT_REACHED" and self._has_0_2:
            self.budgets.append(budget := await until_heard(self._client.budget, BUDGET))
            if budget.total_tokens >= budget.max_total_tokens:
                await until_heard(self._client.set_budget, BUDGET, max_total_tokens=budget.total_tokens + GRANT)
        self.resumes[job.conversation] += 1
        await resume_unless_stale(turn, "Go on.")

    async def _stays(self, turn, state):
        """Leaves it alone until the havoc is over, to see whether it goes on by itself."""
        calm_seconds = 0
        while calm_seconds < _SETTLING_SECONDS:
            await asyncio.sleep(1)
            calm_seconds += self._havoc.over.is_set()
            if (await until_heard(turn.status)).revision != state.revision:
                return False
        self.left_alone.append((state, self._fleet.living))
        return True
