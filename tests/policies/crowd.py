"""Many steps on one model, on a virtual clock. The policies and the store are real; Temporal and HTTP are left out."""

import heapq
import itertools
import random
from unittest.mock import patch

from sqlalchemy import create_engine

from headway._setup.endpoint import Endpoint
from headway._setup.providers import Model, Provider
from headway._store import database, schema, wait_list
from headway._store.ledger import traffic
from headway._types.claims import Booked
from headway._types.failure import ErrorClass, Failure
from headway._types.operations import JoinWaitList, ModelRequest
from headway._types.settings import Breaker, Fallback
from headway._types.turn import Stop
from headway.policies.models import fallback

DOWN = Failure(error_class=ErrorClass.TRANSIENT, message="HTTP 503")


def too_many(hint=None):
    return Failure(error_class=ErrorClass.RATE_LIMIT, message="HTTP 429", retry_after_s=hint)


def window(requests, seconds, hinted=False):
    """A provider that takes so many requests in any such time."""
    taken = []

    def answer(_, now):
        if len(taken) >= requests and (left := taken[-requests] + seconds - now) > 0:
            return too_many(-(-left // 1) if hinted else None)
        return taken.append(now)

    return answer


class Crowd:
    """`provider(turn, now)` gives a Failure, or None for an answer."""

    def __init__(self, provider, reply_seconds=0.05, tick=0.2, deadline_seconds=120, **limits):
        self.provider, self.reply_seconds, self.tick = provider, reply_seconds, tick
        self.policy = Fallback(deadline_seconds=deadline_seconds)
        self.endpoint = Endpoint("a", "m", Provider(base_url="http://127.0.0.1"), Model(**limits))
        self.began = self.now = 1e9
        self.requests, self.answered, self.stopped = [], {}, {}
        self._chance, self._agenda, self._order, self._asleep = random.Random(0), [], itertools.count(), {}

    @property
    def seconds(self):
        return self.now - self.began

    def run(self, arrivals):
        """One step for each time of arrival."""
        arrivals, engine = list(arrivals), create_engine("sqlite://")
        schema.metadata.create_all(engine)
        with engine.begin() as self._store, patch.object(database, "now", lambda _: self.now):
            for turn, at in enumerate(arrivals):
                self._in(at, self._step(turn))
            self._in(0, self._notifier())
            while len(self.answered) + len(self.stopped) < len(arrivals):
                self.now, _, task, given = heapq.heappop(self._agenda)
                if (seconds := task.send(given)) is not None:
                    self._in(seconds, task)
        engine.dispose()
        return self

    def _in(self, seconds, task, given=None):
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), task, given))

    def _notifier(self):
        while True:
            for waiter in traffic.wake_from_wait_lists(self._store, ""):
                if asleep := self._asleep.pop(waiter.turn_id, None):
                    self._in(0.1, asleep[0], waiter.model)
            yield self.tick

    def _timer(self, name, asleep):
        if self._asleep.get(name) is asleep:
            self._in(0, self._asleep.pop(name)[0])
        yield None

    def _step(self, turn):
        def life():
            name, since = str(turn), self.now
            progress = fallback.ChainProgress(("a/m",), self.policy, patient=True)
            while failure := (yield from self._ask(turn, progress.manner(self.now), since)):
                failure = failure.but(others=traffic.others(self._store, name, self.endpoint))
                move = fallback.after(progress, failure, self.now, self._chance.random())
                if isinstance(move, Stop):
                    wait_list.leave(self._store, name)
                    self.stopped[turn] = self.seconds
                    yield None
                if isinstance(move, fallback.Wait):
                    seconds, rest = min(move.until - self.now, 3600), max(move.not_before["a/m"] - self.now, 0)
                    joining = JoinWaitList(
                        rests={"a/m": rest}, since=since, seconds=seconds, failures=move.progress.failures
                    )
                    wait_list.join(self._store, name, "", self.endpoint, joining, self.now)
                    self._asleep[name] = [task]
                    self._in(seconds + 0.001, self._timer(name, self._asleep[name]))
                    move = fallback.woken(move, (yield None), self.now)
                progress = move.progress
                yield move.delay
            self.answered[turn] = self.seconds
            yield None

        return (task := life())

    def _ask(self, turn, manner, since):
        ask = ModelRequest(number=1, step=1, model="a/m", manner=manner, since=since)
        verdict = traffic.admit(self._store, str(turn), ask, self.endpoint, 100, self.now)
        if isinstance(verdict, Booked):
            yield verdict.seconds
            verdict = traffic.admit(self._store, str(turn), ask, self.endpoint, verdict, self.now)
        if isinstance(verdict, Failure):
            return verdict
        sent_at, failure = self.now, self.provider(turn, self.seconds)
        self.requests.append((self.seconds, turn, failure))
        seconds = 0.05 if failure else self.reply_seconds
        if verdict.probes and seconds > 1:
            yield 1
            traffic.record(self._store, str(turn), self.endpoint, traffic.Report(sent_at), Breaker(), self.now)
        yield max(sent_at + seconds - self.now, 0)
        used = 0 if failure else 150
        report = traffic.Report(sent_at, failure, (), verdict.tokens, used, used and 50)
        traffic.record(self._store, str(turn), self.endpoint, report, Breaker(), self.now)
        return failure
