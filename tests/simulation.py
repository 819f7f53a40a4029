"""Drives the ledger with workers that crash, freeze, stop and duplicate each other, and checks it after every change.

Each activity is a generator that pauses between transactions, so a seed decides every interleaving. Time is virtual.
The store has outages, each worker's own clock is wrong, users steer and cancel, some hooks kill their worker, and
someone keeps trying to delete the conversation. `simulated_waits.py` adds sleeps and results from outside.
 Run it with `python -m tests.simulation SEED TURNS`.
"""

import asyncio
import itertools
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from unittest.mock import patch

from sqlalchemy import select

from headway._setup.config import Config
from headway._store import database, records, schema, turns, wakeups
from headway._store.database import Database
from headway._store.ledger import calls, deferring, deleting, incoming, lifecycle, opening, requests, work
from headway._types.claims import Claimed, Finished, Lost, ToInterpret, Unclaimed
from headway._types.completion import Completion
from headway._types.errors import StaleEnding, TurnEnded
from headway._types.observation import Attempt, CallPosition
from headway._types.operations import Incoming, ModelRequest, ModelResult, Replied
from headway._types.records import Fragment, Holder, LateResult, Message, Received, Reply, Result, ToolCall, call_id
from headway._types.settings import RULES, Breaker, Contract, Settings, TurnSpec
from headway._types.stored import Attempted, Stamp, StoredTurn, Worker
from headway._types.turn import Status, Turn, Usage
from headway.policies.turn import effects
from tests.simulated_waits import WAITING_TOOLS, Waits

ENDPOINT = Config().endpoint("ollama/m")
SPEC = TurnSpec(
    agent="a",
    settings=Settings(
        rules=RULES,
        chain=("ollama/m",),
        contracts={e: Contract(effect=e) for e in ("write", "idempotent")} | WAITING_TOOLS,
    ),
)
TURNS_IN_A_CONVERSATION = 3
MAX_MOVES = 20_000
READS = {records.transcript, turns.of_conversation, requests.read_request, calls.read_call, wakeups.any_due}
TOUCH_NO_TURN = {*READS, work.renew_lease, work.give_up_lease, work.claim_code, work.finish_code}


class Steered(Exception):
    """Temporal gives a workflow task to another worker, with a message that the first worker never saw."""


class Killed(Exception):
    """A hook has killed its worker."""


@dataclass(eq=False)
class Process:
    lease: str
    clock_error: float
    frozen: bool = False
    freezes: int = 0
    tickets: int = 0
    attempts: set = field(default_factory=set)  # Those that may hold a claim.
    work: list = field(default_factory=list)  # Each is a dispatch, with one attempt at it.


@dataclass
class Dispatch:
    """An activity that a workflow waits for. The first attempt to answer is heard, and the rest run on unheard."""

    flow: object
    begin: object
    open: bool = True


class World:
    """One conversation, and the workers that serve it."""

    def __init__(self, store, chance, name):
        self.store, self.chance, self.name = store, chance, name
        self.now = 1e9
        self.born = 0
        self.unchecked = True
        self.seen = Counter()
        self.processes = []
        self.dispatches = []
        self.clock_error = 0  # Of the worker that is acting.
        self.runs = Counter()
        self.cut_by_deploys = Counter()
        self.claimed = {}  # The call that each attempt has begun.
        self.deaths = Counter()
        self.receipts = set()
        self.running = {}  # For each call, its worker, and how often that had frozen when the call began.
        self.endings = {}
        self.revisions = Counter()
        self.transcript = []
        self.turns = [self._turn(n) for n in range(TURNS_IN_A_CONVERSATION)]
        self.joined = set()  # The turns whose outcome another turn has taken.
        self.waits = Waits(self)

    def play(self):
        for turn in self.turns:
            self._send(turn)
        for _ in range(MAX_MOVES):
            if not self.dispatches:  # Every workflow is done. Now the zombies wake.
                for process in self.processes:
                    process.frozen = False
                if not (any(process.work for process in self.processes) or self.waits.are_owed()):
                    return self._check_the_end()
            self._move()
            if self.unchecked:
                self._check()
        raise AssertionError("the turns never ended")

    def start_turn_for(self, call):
        """What the notifier does with a detached call's wake-up. Temporal takes each message id once."""
        if all(turn.view.message_id != call.message_id for turn in self.turns):
            turn = self._turn(len(self.turns))
            spec = SPEC.but(result_of=call.id, job_id=call.job_id)
            self.turns.append(replace(turn, view=turn.view.but(message_id=call.message_id), spec=spec))
            self._send(self.turns[-1])

    def _send(self, turn):
        self.do(opening.record_message, replace(turn, spec=SPEC.but(unopened=True)))
        self._advance(self._workflow(turn), None)

    def do(self, function, *arguments):
        self.unchecked = self.unchecked or function not in TOUCH_NO_TURN
        mode = "read" if function in READS else "write"
        return self.store.transact(mode, lambda connection: function(connection, *arguments))

    # What Temporal, the clock, people and bad luck do

    def _move(self):
        if len(self.processes) < 3:
            self.born += 1
            self.processes.append(Process(f"{self.name}/{self.born}", self.chance.choice([-300, 0, 300])))
        process = self.chance.choice(self.processes)
        luck = self.chance.random()
        attempted = [dispatch for each in self.processes if not each.frozen for dispatch, _ in each.work]
        waiting = [dispatch for dispatch in self.dispatches if not any(dispatch is other for other in attempted)]
        closing = [dispatch for dispatch in self.dispatches if dispatch.begin.func == self._close]
        self.clock_error = process.clock_error
        if luck < 0.01:
            self._end(process, "crashes")
        elif luck < 0.05:
            process.frozen = not process.frozen
            process.freezes += 1
        elif luck < 0.12:
            self._pass_time(self.chance.choice([1, 4]))
        elif process.frozen:
            pass
        elif luck < 0.13:
            self._deploy(process)
        elif luck < 0.14:
            self._outage(process)
        elif luck < 0.15:
            self._try_to_delete()
        elif luck > 0.6 and luck < 0.65:
            self.waits.move()
        elif (waiting and luck < 0.5) or (self.dispatches and luck < 0.18):  # The second is a duplicate.
            dispatch = self.chance.choice(waiting or self.dispatches)
            process.work.append((dispatch, dispatch.begin(process)))
        elif closing and luck > 0.9:
            self.seen["steers"] += 1
            self._answer(closing[0], Steered())
        elif self.dispatches and luck > 0.997:
            self.seen["cancels"] += 1
            self._answer(self.chance.choice(self.dispatches), TurnEnded())
        elif process.work:
            self._step(process, self.chance.choice(process.work))

    def _pass_time(self, renewals):
        for _ in range(renewals):
            self.now += 2
            for awake in (each for each in self.processes if not each.frozen):
                self._renew(awake)

    def _outage(self, first_back):
        """No one can renew for longer than a lease lasts, and one worker reconnects before the others."""
        self._pass_time(1)
        self.now += work.LEASE_SECONDS + 2
        self._renew(first_back)
        self.seen["outages"] += 1

    def _deploy(self, process):
        self.do(work.give_up_lease, process.lease, process.attempts)
        # This counts a start that another worker has taken over too, since its own worker had only stalled.
        self.cut_by_deploys.update(self.claimed[attempt] for attempt in process.attempts if attempt in self.claimed)
        self._end(process, "deploys")

    def _end(self, process, how):
        self.processes.remove(process)
        self.running = {call: by for call, by in self.running.items() if by[0] is not process}
        self.seen[how] += 1

    def _try_to_delete(self):
        if len({*self.endings, *self.joined}) < len(self.turns):
            outcome = self.do(deleting.delete, self.name)
            assert outcome is deleting.Deletion.OPEN, "the conversation was deleted with a message unanswered"
            self.seen["refused deletes"] += 1

    def _step(self, process, piece):
        dispatch, attempt = piece
        try:
            return next(attempt)
        except StopIteration as done:
            answer = done.value
        except Killed:
            return self._end(process, "fatal hooks")
        except StaleEnding:
            assert not dispatch.open, "an ending that was up to date was refused"
            answer = None
        except TurnEnded as ended:
            answer = ended
            self.seen["fenced"] += 1
        process.work.remove(piece)
        if dispatch.open and answer is not None:
            self._answer(dispatch, answer)
        return None

    def _answer(self, dispatch, answer):
        dispatch.open = False
        self.dispatches = [other for other in self.dispatches if other is not dispatch]
        self._advance(dispatch.flow, answer)

    def _advance(self, flow, answer):
        with suppress(StopIteration):
            self.dispatches.append(
                Dispatch(flow, flow.throw(answer) if isinstance(answer, Exception) else flow.send(answer))
            )

    def _renew(self, process, dropped=()):
        self.clock_error = process.clock_error
        self.do(work.renew_lease, process.lease, Worker(), dropped)

    # The workflow

    def _turn(self, number):
        view = Turn(turn_id=f"{self.name}/turn-{number:03}", conversation_id=self.name, message_id=str(number))
        return StoredTurn(view, f"message {number}", SPEC, str(number), self.name, None, float(number))

    def _workflow(self, turn):
        view = turn.view
        requests_made = itertools.count(1)
        is_poisoned = self.chance.random() < 0.1
        try:
            yield partial(self._open, turn)
            if (yield partial(self._wait_in_queue, turn)).joined:
                return
            if turn.spec.result_of and (yield partial(self.waits.take, turn, turn, 0)) != "taken":
                raise TurnEnded
            if (yield partial(self._hook, turn, is_poisoned)) == "given up":
                raise TurnEnded
            for _ in range(self.chance.randint(1, 3)):
                view = yield from self._take_a_step(turn, view, requests_made)
            while True:
                with suppress(Steered):
                    yield partial(self._close, turn, view.but(status=Status.COMPLETED, revision=view.revision + 1))
                    return
                yield partial(self._take_message, turn, f"steer {turn.id} {view.usage.steps}")
                view = yield from self._take_a_step(turn, view, requests_made)
        except TurnEnded:
            view = view.but(status=Status.CANCELLED, revision=view.revision + MAX_MOVES)
        for _ in range(100):  # A cancel or a message that comes now changes nothing.
            with suppress(TurnEnded, Steered):
                yield partial(self._open, turn)
                yield partial(self._close, turn, view)
                return

    def _take_a_step(self, turn, view, requests_made):
        step = view.usage.steps + 1
        for queued in self.turns:
            if queued.spec.result_of and queued.id > turn.id and self.chance.random() < 0.5:
                yield partial(self.waits.take, turn, queued, step - 1)
        for status in (Status.AWAITING_APPROVAL, Status.RUNNING):
            view = view.but(status=status, revision=view.revision + 1)
            yield partial(self._publish, turn, view, Stamp("run", view.revision))
        replied = False
        while not replied:
            ask = ModelRequest(number=next(requests_made), step=step, model=ENDPOINT.name)
            replied = yield partial(self._ask, turn, ask)
        slot = CallPosition(step=step, position=0)
        yield partial(self._call, turn, slot)
        yield partial(self.waits.collect, turn, slot)
        return view.but(usage=Usage(steps=step))

    # The activities

    def _open(self, turn, _):
        yield
        return self.do(opening.open_turn, turn)

    def _wait_in_queue(self, turn, _):
        yield
        place = self.do(opening.take_place, turn)
        return None if place.behind else place

    def _publish(self, turn, view, stamp, _):
        yield
        return self.do(lifecycle.publish, turn, view, stamp) is None

    def _take_message(self, turn, text, _):
        yield
        return self.do(incoming.take_message, turn, Incoming(message_id=text), Message(text=text))

    def _close(self, turn, view, _):
        yield
        had_ended = turn.id in self.endings
        closed = self.do(lifecycle.close_turn, turn, view, Stamp("run", view.revision))
        next_turn = self.do(turns.head, self.name)
        if next_turn and not had_ended and turn.id not in self.joined:
            owed = self.do(lambda store: store.scalars(select(schema.wakeups.c.turn_id)).all())
            assert next_turn in owed, "the next turn got no wake-up"
        return closed

    @contextmanager
    def _attempt(self, process, turn):
        process.tickets += 1
        attempt = Attempted(turn.id, Holder(lease=process.lease, ticket=process.tickets))
        process.attempts.add(attempt)
        try:
            yield attempt
        except TurnEnded:
            self._renew(process, [attempt])
            raise
        finally:
            process.attempts.remove(attempt)

    def _hook(self, turn, is_poisoned, process):
        with self._attempt(process, turn) as attempt:
            yield
            self._renew(process)
            state = self.do(work.claim_code, attempt, "on_message", True)
            if isinstance(state, Claimed) and is_poisoned:
                self.deaths[turn.id] += 1
                assert self.deaths[turn.id] <= 3 or turn.id in self.endings, "a hook killed 4 workers"
                raise Killed
            if isinstance(state, Claimed):
                yield
                self.do(work.finish_code, turn.id, "on_message", state)
        return {Claimed: "passed", Lost: "given up"}.get(type(state))

    def _ask(self, turn, ask, process):
        standing, seen = self.do(requests.read_request, turn, ask, 0)
        with self._attempt(process, turn) as attempt:
            yield
            if isinstance(standing, Unclaimed):
                self._renew(process)
                standing = self.do(requests.claim_request, turn, ask, ENDPOINT, attempt.holder, 1)
            if isinstance(standing, Claimed):
                assert standing.sent_at == self.now, "a request was timed by its worker's clock"
                yield
                row = requests.blank_row(turn, ask, standing.earlier).but(asked=ModelResult(answer=Replied()))
                received = Received(
                    completion=Completion("", (), "stop"), answer=Replied(), after=seen[-1].id, size=1, input_tokens=1
                )
                response = requests.AttemptRecords(row, {0: Fragment(request=row.id, text="text")}, received, None)
                if self.do(requests.finish_request, turn, ask, response, ENDPOINT, Breaker()):
                    standing = ToInterpret(received, Usage())
        yield
        if isinstance(standing, ToInterpret):
            tools = [name for name in SPEC.settings.contracts if not (turn.spec.result_of and name in WAITING_TOOLS)]
            tool = self.chance.choice(tools)
            stored = ToolCall(
                id=call_id(turn.id, CallPosition(step=ask.step, position=0)), name=tool, written={}, arguments={}
            )
            answer = Replied(attempts=(Attempt(tool=tool, signature="", preview=tool),))
            return bool(
                self.do(
                    requests.accept_reply, turn, ask, Reply(step=ask.step, model="m", calls=(stored,), answer=answer)
                )
            )
        return {Finished: True, Lost: False}.get(type(standing))

    def _call(self, turn, slot, process):
        stored = self.do(calls.read_call, turn, slot)
        own_id, effect = stored.call.id, stored.contract.effect
        with self._attempt(process, turn) as attempt:
            yield
            self._renew(process)
            match self.do(calls.claim_call, stored, attempt.holder):
                case Claimed():
                    self._check_no_healthy_worker_has(own_id)
                    self.runs[effect, own_id] += 1
                    self.claimed[attempt] = own_id
                    self.waits.hand_out_token(stored)
                    self.running[own_id] = process, process.freezes
                    for _ in range(self.chance.randint(1, 12)):
                        yield
                    if stored.call.name in WAITING_TOOLS:
                        self.running.pop(own_id, None)
                        return self.waits.defer(stored)
                    receipt = Result(call_id=own_id, tool=effect, text=f"receipt {own_id}")
                    self.seen["late results"] += isinstance(
                        self.do(calls.finish_call, stored, receipt, None), calls.Late
                    )
                    self.receipts.add(own_id)
                    self.running.pop(own_id, None)
                case Lost(starts):
                    self._check_no_healthy_worker_has(own_id)
                    failed = self.runs[effect, own_id] - self.cut_by_deploys[own_id]
                    assert effect == "write" or failed >= 3, "a deploy used up one of a call's starts"
                    self.seen["verdicts"] += 1
                    yield
                    text, ran = effects.lost_track(own_id, effect, effect, "lost", starts)
                    self.do(
                        deferring.give_up_call, stored, Result(call_id=own_id, tool=effect, text=text, ran=ran), None
                    )
                case Finished():
                    pass
                case _:
                    return None
        return True

    # The promises

    def _check_no_healthy_worker_has(self, own_id):
        runner, freezes = self.running.get(own_id, (None, 0))
        assert not (runner and runner.freezes == freezes), "a call was taken away while its worker was healthy"

    def _check(self):
        self.unchecked = False
        fresh = self.do(records.transcript, self.name, self.transcript[-1].id if self.transcript else 0)
        for record in fresh:
            late = isinstance(record.body, LateResult)
            assert late or record.turn_id not in self.endings, "a turn that had ended took a transcript record"
        self.transcript += fresh
        spoken = [record.turn_id for record in self.transcript if not isinstance(record.body, LateResult)]
        assert spoken == sorted(spoken), "turns ran out of order"
        for view, _ in self.do(turns.of_conversation, self.name):
            assert self.endings.get(view.turn_id, view) == view, "an ending was replaced"
            assert view.revision >= self.revisions[view.turn_id], "a view replaced a newer one"
            self.revisions[view.turn_id] = view.revision
            if view.status.ended:
                self.endings[view.turn_id] = view
        for (effect, own_id), times in self.runs.items():
            allowed = 1 if effect == "write" else 3 + self.cut_by_deploys[own_id]
            assert times <= allowed, f"a call with the effect {effect} ran {times} times"
        kept = {record.body.text for record in self.transcript if isinstance(record.body, Result | LateResult)}
        assert all(f"receipt {own_id}" in kept for own_id in self.receipts), "a receipt was dropped"

    def _check_the_end(self):
        assert len({*self.endings, *self.joined}) == len(self.turns)
        bodies = [record.body for record in self.transcript]
        self.waits.check_the_end(bodies)
        stored = Counter(call.id for body in bodies if isinstance(body, Reply) for call in body.calls)
        answered = Counter(body.call_id for body in bodies if isinstance(body, Result))
        assert stored == answered and set(stored.values()) <= {1}, "a call was not answered exactly once"
        for turn_id, view in self.endings.items():
            own = [record.body for record in self.transcript if record.turn_id == turn_id]
            said = [body for body in own if isinstance(body, Message | Reply)]
            is_answered = isinstance(said[-1], Reply) and said[-1].step == view.usage.steps if said else False
            assert is_answered or view.status is not Status.COMPLETED, (
                "a turn completed without answering a message that it had taken"
            )
        assert self.do(deleting.delete, self.name) is deleting.Deletion.DELETED


def simulate(store_url, seed, turn_count):
    """Gives how often each kind of trouble came up."""
    store, chance, seen = Database(store_url), random.Random(seed), Counter()
    for number in range(turn_count // TURNS_IN_A_CONVERSATION):
        world = World(store, chance, f"{seed}-{number}")
        with (
            patch.object(database, "now", lambda _, world=world: world.now),
            patch.object(time, "time", lambda world=world: world.now + world.clock_error),
        ):
            world.play()
            for born in range(world.born):
                world.do(work.give_up_lease, f"{world.name}/{born + 1}")
        seen += world.seen
    asyncio.run(store.close())
    return seen


if __name__ == "__main__":
    seed, turn_count = map(int, sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        print(dict(simulate(f"sqlite:///{folder}/store.db", seed, turn_count)))
