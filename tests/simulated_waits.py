"""The simulation's sleeps and results from outside. Each activity pauses between its transactions, as the others do."""

from collections import Counter
from functools import partial

from sqlalchemy import select

from headway._store import deferred, schema
from headway._store.ledger import calls, completing, deferring, incoming
from headway._types import temporal_names as names
from headway._types.deferred import Given, Terms, deferred_id
from headway._types.operations import Arrived, CallResult
from headway._types.records import Result
from headway._types.settings import Contract
from headway.policies.context import delivery
from headway.policies.turn import deferral

WAITING_TOOLS = {"sleep": Contract(effect="idempotent"), "deferred": Contract(effect="write")}


class Waits:
    def __init__(self, world):
        self._world = world
        self._do = world.do
        self._chance = world.chance
        self._tokens = []  # The deferred ids that tools have handed out.
        self._accepted = Counter()
        self._sleeps = set()

    # What tools, outsiders and notifiers do

    def hand_out_token(self, stored):
        if stored.call.name == "deferred":
            self._tokens.append(deferred_id(stored.turn, stored.call.id))

    def defer(self, stored):
        terms = Terms(seconds=self._chance.choice([2, 20, 60]), is_timer=stored.call.name == "sleep")
        if self._do(deferring.defer_call, stored, terms).outstanding and terms.is_timer:
            self._sleeps.add(deferred_id(stored.turn, stored.call.id))
        return True

    def move(self):
        if self._tokens and self._chance.random() < 0.5:
            id = self._chance.choice(self._tokens[-3:])
            self._accepted[id] += self._do(completing.complete, id, Given(text=f"result {id}"), {})
            assert self._accepted[id] <= 1, "two results were accepted for one call"
        else:
            for wakeup in self._deliveries(self._world.now):
                call = self._do(deferred.get, wakeup)
                if call.state == "detached" and (call.has_result or call.deadline):
                    self._world.start_turn_for(call)

    def are_owed(self):
        """Whether the outbox will start another turn."""
        started = {turn.view.message_id for turn in self._world.turns}
        owed = (self._do(deferred.get, id) for id in self._deliveries(float("inf")))
        return any(
            call.state == "detached" and (call.has_result or call.deadline) and call.message_id not in started
            for call in owed
        )

    def _deliveries(self, due_by):
        c = schema.wakeups.c
        own = c.turn_id.startswith(f"{self._world.name}/")
        rows = self._do(
            lambda store: store.scalars(select(c.id).where(own, c.signal == names.DELIVER, c.due_at <= due_by)).all()
        )
        return [message_id.split("-")[1] for message_id in rows]

    # The activities

    def collect(self, turn, slot, _):
        yield
        stored = self._do(calls.read_call, turn, slot)
        if stored.result:
            return True
        yield
        standing = self._do(deferring.read, deferred_id(turn, stored.call.id))
        yield from self._take_a_while()
        if not standing.outstanding.seconds:
            return self._do(deferring.settle, stored, standing.call, _outcome(standing, stored.call.id), None)
        if self._chance.random() < 0.6:
            return None
        self._world.seen["detached calls"] += 1
        return self._do(deferring.detach, stored, Result(call_id=stored.call.id, tool="", text="pending"), None)

    def take(self, turn, sent, step, _):
        """`turn` takes the outcome that `sent` was started for."""
        arrived = Arrived(result_of=sent.spec.result_of, message_id=sent.view.message_id, turn_id=sent.id)
        taken = partial(self._do, incoming.taken_result, turn, arrived)
        for _ in range(2):
            yield
            standing = self._do(deferring.read, arrived.result_of)
            if not taken() and deferral.may_deliver(standing.call, arrived.message_id):
                yield from self._take_a_while()
                told = delivery.told("call", _outcome(standing, delivery.call_id_of(arrived.message_id)), step)
                self._do(incoming.take_result, turn, arrived, standing.call, told, None)
                if taken() and turn is not sent:
                    self._world.joined.add(sent.id)
                    self._world.seen["joined outcomes"] += 1
        return "taken" if taken() and not self._do(deferred.get, arrived.result_of).is_withdrawn else "not taken"

    def _take_a_while(self):
        for _ in range(self._chance.randint(1, 6)):
            yield

    # The promises

    def check_the_end(self, bodies):
        said = Counter(body.text for body in bodies if isinstance(body, Result))
        for id in {*self._tokens}:
            taken = said[f"result {id}"]
            # A result is given up only with a turn that was started for it, and was cancelled before it took it.
            was_cancelled = any(
                turn.spec.result_of == id and turn.id in self._world.endings and not self._spoke(turn)
                for turn in self._world.turns
            )
            assert taken == self._accepted[id] or (was_cancelled and not taken), "a result was not taken exactly once"
            self._world.seen["results from outside"] += taken
        for id in self._sleeps:
            call = self._do(deferred.get, id)
            was_cancelled = call.is_withdrawn or self._world.endings[call.turn_id].status == "CANCELLED"
            assert said[f"slept {id}"] in ((0, 1) if was_cancelled else (1,)), "a sleep did not end exactly once"
            self._world.seen["wake-ups"] += said[f"slept {id}"]

    def _spoke(self, turn):
        return any(record.turn_id == turn.id for record in self._world.transcript)


def _outcome(standing, call_id):
    call = standing.call
    if standing.given:
        return Result(call_id=call_id, tool="deferred", text=standing.given.text)
    if call.terms.is_timer:
        return Result(call_id=call_id, tool="sleep", text=f"slept {call.id}")
    return Result(call_id=call_id, tool="deferred", text="unknown", ran=CallResult(unknown=(call_id,)))
