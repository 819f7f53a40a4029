"""Decides what follows a request that gave no usable reply. A step walks its chain once, and then waits."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from headway._types.failure import FIXED_BY_TIME, ErrorClass, Failure
from headway._types.operations import Degenerated, Manner, TruncatedEarly
from headway._types.settings import Fallback, Rule
from headway._types.turn import Stop, StopCode
from headway.policies.backoff import Backoff
from headway.policies.models import waiting
from headway.policies.models.waiting import Outlook

RULES: Mapping[ErrorClass, Rule] = {
    ErrorClass.RATE_LIMIT: Rule(retries=1),
    ErrorClass.OVERLOADED: Rule(retries=1),
    ErrorClass.TRANSIENT: Rule(retries=2),
    ErrorClass.AUTH: Rule(),  # Waiting never fixes a key.
    ErrorClass.QUOTA: Rule(),  # Nor does waiting fill an empty account.
    ErrorClass.MODEL_UNAVAILABLE: Rule(),
    ErrorClass.BAD_REQUEST: Rule(),
    ErrorClass.CONTEXT_OVERFLOW: Rule(retries=2),  # Each retry is of a smaller request.
    ErrorClass.CONTENT_POLICY: Rule(then="stop"),  # Trying elsewhere must be someone's choice.
}

_STOP_CODES = {
    ErrorClass.CONTEXT_OVERFLOW: StopCode.CONTEXT_OVERFLOW,
    ErrorClass.CONTENT_POLICY: StopCode.CONTENT_POLICY,
}
MAX_BACKOFF_SECONDS = 60
MIN_LATE_WAIT_SECONDS = 0.5
_LATE_REQUESTS_WITHOUT_A_WAIT_LIST = 4


@dataclass(frozen=True)
class Setback:
    """Why one model of the chain last gave no usable reply."""

    code: StopCode
    what: str
    ready_at: float | None = None
    outlook: Outlook | None = None


@dataclass(frozen=True)
class ChainProgress:
    """How far one step has come along its chain."""

    chain: tuple[str, ...]
    policy: Fallback
    position: int = 0
    retries: int = 0
    degenerations: int = 0
    setbacks: Mapping[str, Setback] = field(default_factory=dict)
    deadline: float | None = None  # Set once the chain is used up.
    late_requests: int = 0
    patient: bool = False  # False under rules 0, where a step waits only for a hint, and joins no wait list.
    untried: bool = False  # The step has waited for this model, but has not yet sent it a request.
    rested_at: float = 0
    failures: int = 0

    @property
    def model(self) -> str:
        return self.chain[self.position]

    @property
    def is_late(self) -> bool:
        return self.deadline is not None and not self.untried

    def manner(self, now: float) -> Manner:
        if not self.patient or (self.deadline is None and not self.retries):
            return "first"
        if self.retries:
            return "retry"
        return "waiting" if now < (self.deadline or 0) else "last"


@dataclass(frozen=True)
class Send:
    """Send a request to `progress.model`, after `delay` seconds."""

    progress: ChainProgress
    why: str
    delay: float = 0


@dataclass(frozen=True)
class Shrink:
    """Compact the context, and ask the same model again."""

    progress: ChainProgress


@dataclass(frozen=True)
class Correct:
    """Tell the model that it repeated itself, and ask it again."""

    progress: ChainProgress


@dataclass(frozen=True)
class Wait:
    """Join the wait list of each model in `not_before`, until the turn is woken for one or `until` comes."""

    progress: ChainProgress
    why: str
    not_before: Mapping[str, float]
    until: float


Move = Send | Wait | Shrink | Correct | Stop


def request_bound(models: int, policy: Fallback) -> int:
    """The most requests that one step can send, summaries apart. The last 1 is a correction."""
    retries = max(rule.retries for rule in {**RULES, **policy.rules}.values())
    return models * (1 + retries) + waiting.most_late_requests(policy) + 1


def after(progress: ChainProgress, answer: Failure | Degenerated | TruncatedEarly, now: float, jitter: float) -> Move:
    """Decides the next move after an unusable answer. `jitter` is a random number from 0 to 1."""
    if not isinstance(answer, Failure) or answer.sent:
        late = progress.late_requests + progress.is_late
        rested_at = now + waiting.rest(progress.policy, late)
        progress = replace(progress, late_requests=late, rested_at=rested_at, failures=progress.failures + 1)
    match answer:
        case Failure():
            return _after_failure(progress, answer, now, jitter)
        case Degenerated():
            return _after_repetition(progress, answer)
        case TruncatedEarly():
            what = f"hit its output limit after {answer.tokens} tokens; the provider or that limit is suspect"
            if answer.thinking:
                what = f"spent all {answer.tokens} tokens of its output limit on thinking; raise max_output_tokens"
            return move_on(_with_setback(progress, Setback(StopCode.OUTPUT_TRUNCATED, what)), now, jitter)


def move_on(progress: ChainProgress, now: float, jitter: float) -> Send | Wait | Stop:
    """Take the next model. With none left, wait for one that time may bring back, or stop."""
    if progress.deadline is None and progress.position + 1 < len(progress.chain):
        return _next_model(progress)
    return _wait(progress, now) if progress.patient else _wait_for_a_hint(progress, now, jitter)


def woken(wait: Wait, called_to: str | None, now: float) -> Send:
    """Picks the model to ask after a wait: the one that the turn was woken for, or else the one seen longest ago."""
    outlooks = {model: wait.progress.setbacks[model].outlook or Outlook(now) for model in wait.not_before}
    if called_to is None or called_to not in outlooks:
        called_to = min(outlooks, key=lambda model: (outlooks[model].ready_at > now, outlooks[model].seen_at))
    position = wait.progress.chain.index(called_to)
    return Send(replace(wait.progress, position=position, retries=0, untried=outlooks[called_to].untried), wait.why)


def _wait(progress: ChainProgress, now: float) -> Send | Wait | Stop:
    """Decides what follows once the chain is used up: wait for the models that may come back, or stop."""
    policy = progress.policy
    outlooks = {model: setback.outlook for model, setback in progress.setbacks.items() if setback.outlook}
    may_be_late = progress.late_requests < waiting.most_late_requests(policy)
    candidates = {m: o for m, o in outlooks.items() if (o.untried or may_be_late) and not o.is_singled_out}
    deadline = now + policy.deadline_seconds if progress.deadline is None else progress.deadline
    deadline = max([deadline, *(outlook.worth_until for outlook in candidates.values())])
    # At the deadline each model is checked once more, since its wait list may have begun to move.
    candidates = {
        model: outlook for model, outlook in candidates.items() if max(outlook.ready_at, outlook.seen_at) < deadline
    }
    if not candidates:
        stop = _exhausted(progress)
        hints = [o.ready_at - now for o in outlooks.values() if o.ready_at > now]
        if now < deadline and hints and len(hints) == len(outlooks) and now + min(hints) >= deadline:
            return stop.adding(f"it was asked to wait {min(hints):.0f} s, which is past deadline_seconds")
        waited = now >= deadline and policy.deadline_seconds
        return stop.adding(f"it waited for its deadline_seconds, {policy.deadline_seconds:g}") if waited else stop
    why = "no model is ready; " + "; ".join(f"{model} {progress.setbacks[model].what}" for model in candidates)
    not_before = {
        m: 0 if outlook.untried else max(outlook.ready_at, progress.rested_at) for m, outlook in candidates.items()
    }
    wait = Wait(replace(progress, deadline=deadline), why, not_before, deadline)
    return wait if now < deadline else woken(wait, None, now)


def _wait_for_a_hint(progress: ChainProgress, now: float, jitter: float) -> Send | Stop:
    """The same decision under rules 0, where a step waits only for a model that has given a retry hint."""
    deadline = now + progress.policy.deadline_seconds if progress.deadline is None else progress.deadline
    ready = [(s.ready_at, model) for model, s in progress.setbacks.items() if s.ready_at and s.ready_at < deadline]
    most = (
        _LATE_REQUESTS_WITHOUT_A_WAIT_LIST if progress.policy.late_requests is None else progress.policy.late_requests
    )
    if not ready or now >= deadline or progress.late_requests >= most:
        return _exhausted(progress)
    ready_at, model = min(ready)
    delay = max(_spread(ready_at - now, progress.policy, jitter), MIN_LATE_WAIT_SECONDS)
    progress = replace(progress, position=progress.chain.index(model), retries=0, deadline=deadline)
    return Send(progress, f"no model is ready; {model} {progress.setbacks[model].what}", min(delay, deadline - now))


def _after_failure(progress: ChainProgress, failure: Failure, now: float, jitter: float) -> Move:
    if refused := failure.refused or failure.suspect:  # It is asked again with less, which `omissions.py` bounds.
        return Send(progress, f"{progress.model} refused the {refused}")
    policy = progress.policy
    error_class = failure.error_class
    hint = failure.retry_after_s
    rule = policy.rules.get(error_class) or RULES[error_class]
    ready_at = now + hint if hint is not None and error_class in FIXED_BY_TIME else None
    code = _STOP_CODES.get(error_class, StopCode.PROVIDERS_EXHAUSTED)
    what = f"{error_class}: {failure.message}"
    before = progress.setbacks.get(progress.model)
    seen = before.outlook if before else Outlook(now, untried=True)
    outlook = waiting.outlook(seen, failure, policy, now) if progress.patient else None
    if outlook and before and outlook.failed_at is not None and not failure.sent and failure.line_s is None:
        what = before.what  # The provider's own words say more than the breaker's.
    elif outlook and outlook.strikes:
        what += " (it answers other requests, so the cause may lie in this one)"
    progress = _with_setback(progress, Setback(code, what, ready_at, outlook))
    if failure.line_s is not None and rule.then == "stop" and progress.patient:
        return _wait(progress, now)

    may_retry_late = progress.patient and not outlook and progress.late_requests < waiting.most_late_requests(policy)
    if failure.sent and (may_retry_late or not progress.is_late) and progress.retries < rule.retries:
        again = replace(progress, retries=progress.retries + 1)
        if error_class is ErrorClass.CONTEXT_OVERFLOW:
            return Shrink(again)
        if hint is None:
            backoff = Backoff(policy.backoff_seconds, MAX_BACKOFF_SECONDS).after(progress.retries)
            return Send(again, f"{progress.model} {what}", backoff * (0.5 + jitter))
        if hint <= policy.short_hint_seconds:
            return Send(again, f"{progress.model} {what}", _spread(hint, policy, jitter))
    if rule.then == "stop":
        return Stop(code=code, reason=f"{progress.model} {what}")
    return move_on(progress, now, jitter)


def _after_repetition(progress: ChainProgress, answer: Degenerated) -> Move:
    what = f"repeated itself in its {answer.where}: {answer.excerpt!r}"
    progress = replace(
        _with_setback(progress, Setback(StopCode.DEGENERATE_OUTPUT, what)), degenerations=progress.degenerations + 1
    )
    if progress.degenerations == 1:
        return Correct(progress)
    if progress.degenerations == 2 and progress.deadline is None and progress.position + 1 < len(progress.chain):
        return _next_model(progress)
    return _exhausted(progress).but(code=StopCode.DEGENERATE_OUTPUT)


def _next_model(progress: ChainProgress) -> Send:
    why = f"{progress.model} {progress.setbacks[progress.model].what}"
    return Send(replace(progress, position=progress.position + 1, retries=0), why)


def _with_setback(progress: ChainProgress, setback: Setback) -> ChainProgress:
    return replace(progress, setbacks={**progress.setbacks, progress.model: setback})


def _spread(hint: float, policy: Fallback, jitter: float) -> float:
    """Adds jitter to a hinted wait, so that the turns that got the same hint do not all retry at once."""
    return max(hint, 0) + jitter * (policy.backoff_seconds + max(hint, 0) / 10)


def _exhausted(progress: ChainProgress) -> Stop:
    codes = {setback.code for setback in progress.setbacks.values()}
    lines = tuple(f"{model} {setback.what}" for model, setback in progress.setbacks.items())
    code = codes.pop() if len(codes) == 1 else StopCode.PROVIDERS_EXHAUSTED
    return Stop(code=code, reason="; ".join(lines), evidence=lines)
