"""Drives the ledger with workers that crash, freeze and duplicate each other, and checks it after every change.

Each activity is a generator that pauses between transactions, so a seed decides every interleaving. Time is virtual.
Run it with `python -m tests.simulation SEED TURNS`.
"""

import asyncio
import random
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from unittest.mock import patch

from headway._setup.config import Config
from headway._store import database, leases, records, turns
from headway._store.database import Database
from headway._store.ledger import calls, lifecycle, requests
from headway._types.claims import Claimed, Finished, Lost, ToInterpret
from headway._types.completion import Completion
from headway._types.errors import TurnEnded
from headway._types.observation import Attempt, CallPosition
from headway._types.operations import ModelRequest, ModelResult, Replied
from headway._types.records import Holder, LateResult, Received, Reply, Result, ToolCall, call_id
from headway._types.settings import Breaker, Contract, Settings, TurnSpec
from headway._types.stored import Stamp, StoredTurn, Worker
from headway._types.turn import Status, Turn, Usage
from headway.policies.turn import effects

ENDPOINT = Config().endpoint("ollama/m")
SPEC = TurnSpec(
    agent="a",
    settings=Settings(chain=("ollama/m",), contracts={e: Contract(effect=e) for e in ("write", "idempotent")}),
)
TURNS_IN_A_CONVERSATION = 3
MAX_MOVES = 20_000
READS = {records.transcript, turns.of_conversation, requests.read_request, calls.read_call, leases.is_at_work}
TOUCH_NO_TURN = {*READS, leases.renew}


@dataclass
class Process:
    lease: str
    frozen: bool = False
    issued: int = 0
    active: set = field(default_factory=set)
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
        self.now, self.born, self.unchecked = 0.0, 0, True
        self.seen = Counter()
        self.processes = []
        self.dispatches = []
        self.runs, self.receipts, self.running = Counter(), set(), {}
        self.endings, self.revisions, self.transcript = {}, Counter(), []
        self.turns = [self._turn(n) for n in range(TURNS_IN_A_CONVERSATION)]

    def play(self):
        for turn in self.turns:
            self.do(lifecycle.open_turn, turn)
            self._advance(self._workflow(turn), None)
        for _ in range(MAX_MOVES):
            if not self.dispatches:  # Every workflow is done. Now the zombies wake.
                for process in self.processes:
                    process.frozen = False
                if not any(process.work for process in self.processes):
                    return self._check_the_end()
            self._move()
            if self.unchecked:
                self._check()
        raise AssertionError("the turns never ended")

    def do(self, work, *arguments):
        self.unchecked = self.unchecked or work not in TOUCH_NO_TURN
        return self.store.transact(
            "read" if work in READS else "write", lambda connection: work(connection, *arguments)
        )

    # What Temporal, the clock and bad luck do

    def _move(self):
        if len(self.processes) < 3:
            self.born += 1
            self.processes.append(Process(f"{self.name}/{self.born}"))
        process, luck = self.chance.choice(self.processes), self.chance.random()
        attempted = [dispatch for each in self.processes if not each.frozen for dispatch, _ in each.work]
        waiting = [dispatch for dispatch in self.dispatches if not any(dispatch is other for other in attempted)]
        if luck < 0.01:
            self.processes.remove(process)
            self.running = {key: by for key, by in self.running.items() if by is not process}
            self.seen["crashes"] += 1
        elif luck < 0.06:
            process.frozen = not process.frozen
        elif luck < 0.14:
            self.now += self.chance.choice([1, leases.SECONDS + 1])
            for awake in (each for each in self.processes if not each.frozen):
                self._renew(awake)
        elif process.frozen:
            pass
        elif (waiting and luck < 0.5) or (self.dispatches and luck < 0.17):  # The second is a duplicate.
            dispatch = self.chance.choice(waiting or self.dispatches)
            process.work.append((dispatch, dispatch.begin(process)))
        elif self.dispatches and luck > 0.995:
            self.seen["cancels"] += 1
            self._answer(self.chance.choice(self.dispatches), TurnEnded())
        elif process.work:
            self._step(process, self.chance.choice(process.work))

    def _step(self, process, work):
        dispatch, attempt = work
        try:
            return next(attempt)
        except StopIteration as done:
            answer = done.value
        except TurnEnded as ended:
            answer, self.seen["fenced"] = ended, self.seen["fenced"] + 1
        process.work.remove(work)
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

    def _renew(self, process):
        self.do(leases.renew, process.lease, Worker(issued=process.issued, active=frozenset(process.active)))

    # The workflow

    def _turn(self, number):
        view = Turn(turn_id=f"{self.name}/turn-{number}", conversation_id=self.name, message_id=str(number))
        return StoredTurn(view, f"message {number}", SPEC, str(number), self.name, None, float(number))

    def _workflow(self, turn):
        view, number = turn.view, 0
        try:
            yield lambda _: self._wait_in_queue(turn)
            for step in range(1, self.chance.randint(1, 3) + 1):
                for status in (Status.AWAITING_APPROVAL, Status.RUNNING):
                    view = view.but(status=status, revision=view.revision + 1)
                    yield partial(self._publish, turn, view, Stamp("run", view.revision))
                replied = False
                while not replied:
                    number += 1
                    replied = yield partial(
                        self._ask, turn, ModelRequest(number=number, step=step, model=ENDPOINT.name)
                    )
                view = view.but(usage=Usage(steps=step))
                yield partial(self._call, turn, CallPosition(step=step, position=0))
            view = view.but(status=Status.COMPLETED, revision=view.revision + 1)
        except TurnEnded:
            view = view.but(status=Status.CANCELLED, revision=view.revision + 1)
        for _ in range(100):  # A cancel that comes now changes nothing.
            with suppress(TurnEnded):
                yield partial(self._close, turn, view)
                return

    # The activities

    def _wait_in_queue(self, turn):
        yield
        return self.do(lifecycle.take_place, turn).behind is None or None

    def _publish(self, turn, view, stamp, _):
        yield
        return self.do(lifecycle.publish, turn, view, stamp) is None

    def _close(self, turn, view, _):
        yield
        return self.do(lifecycle.close_turn, turn, view)

    @contextmanager
    def _ticket(self, process):
        process.issued += 1
        process.active.add(ticket := process.issued)
        try:
            self._renew(process)
            yield Holder(lease=process.lease, ticket=ticket)
        finally:
            process.active.remove(ticket)

    def _ask(self, turn, ask, process):
        standing, seen = self.do(requests.read_request, turn, ask, 0)
        with self._ticket(process) as holder:
            yield
            if isinstance(standing, Claimed):
                standing = self.do(requests.begin_request, turn, ask, ENDPOINT, holder, 1)
            if isinstance(standing, Claimed):
                yield
                row = requests.blank_row(turn, ask, standing.earlier).but(asked=ModelResult(answer=Replied()))
                received = Received(
                    completion=Completion("", (), "stop"), answer=Replied(), after=seen[-1].id, size=1, input_tokens=1
                )
                response = requests.AttemptRecords(row, {0: "text"}, received, None)
                if self.do(requests.finish_request, turn, ask, response, ENDPOINT, Breaker()):
                    standing = ToInterpret(received, Usage())
        yield
        if isinstance(standing, ToInterpret):
            tool = self.chance.choice(list(SPEC.settings.contracts))
            asked = ToolCall(
                id=call_id(turn.id, CallPosition(step=ask.step, position=0)), name=tool, written={}, arguments={}
            )
            answer = Replied(attempts=(Attempt(tool=tool, signature="", preview=tool),))
            return bool(
                self.do(
                    requests.accept_reply, turn, ask, Reply(step=ask.step, model="m", calls=(asked,), answer=answer)
                )
            )
        return {Finished: True, Lost: False}.get(type(standing))

    def _call(self, turn, slot, process):
        asked = self.do(calls.read_call, turn, slot)
        own_id, effect = asked.call.id, asked.contract.effect
        with self._ticket(process) as holder:
            yield
            match self.do(calls.claim_call, asked, holder):
                case Claimed():
                    self.runs[effect, own_id] += 1
                    self.running[own_id] = process
                    for _ in range(self.chance.randint(1, 6)):
                        yield
                    receipt = Result(call_id=own_id, tool=effect, text=f"receipt {own_id}")
                    self.seen["late results"] += isinstance(
                        self.do(calls.finish_call, asked, receipt, None), calls.Late
                    )
                    self.receipts.add(own_id)
                    self.running.pop(own_id, None)
                case Lost(starts, _):
                    runner = self.running.get(own_id)
                    assert not (runner and self._lease_lives(runner)), (
                        "a call was given up while its worker's lease lived"
                    )
                    self.seen["verdicts"] += 1
                    yield
                    text, ran = effects.lost_track(own_id, effect, effect, "lost", starts)
                    self.do(calls.answer_call, asked, Result(call_id=own_id, tool=effect, text=text, ran=ran))
                case Finished():
                    pass
                case _:
                    return None
        return True

    def _lease_lives(self, process):
        return self.do(leases.is_at_work, Holder(lease=process.lease, ticket=process.issued + 1))

    # The promises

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
        for (effect, _), times in self.runs.items():
            assert times <= (1 if effect == "write" else 3), f"a call with the effect {effect} ran {times} times"
        kept = {record.body.text for record in self.transcript if isinstance(record.body, Result | LateResult)}
        assert all(f"receipt {own_id}" in kept for own_id in self.receipts), "a receipt was dropped"

    def _check_the_end(self):
        assert len(self.endings) == len(self.turns)
        bodies = [record.body for record in self.transcript]
        asked = Counter(call.id for body in bodies if isinstance(body, Reply) for call in body.calls)
        answered = Counter(body.call_id for body in bodies if isinstance(body, Result))
        assert asked == answered and set(asked.values()) <= {1}, "a call was not answered exactly once"


def simulate(store_url, seed, turn_count):
    """Gives how often each kind of trouble came up."""
    store, chance, seen = Database(store_url), random.Random(seed), Counter()
    for number in range(turn_count // TURNS_IN_A_CONVERSATION):
        world = World(store, chance, f"{seed}-{number}")
        with patch.object(database, "now", lambda _, world=world: world.now):
            world.play()
            for born in range(world.born):
                world.do(leases.give_up, f"{world.name}/{born + 1}")
        seen += world.seen
    asyncio.run(store.close())
    return seen


if __name__ == "__main__":
    seed, turn_count = map(int, sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        print(dict(simulate(f"sqlite:///{folder}/store.db", seed, turn_count)))
