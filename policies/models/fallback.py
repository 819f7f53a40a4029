"""Decides what follows a request that gave no usable reply. A step walks its chain once, forwards."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from headway._types.failure import ErrorClass, Failure
from headway._types.operations import Degenerated, Stunted
from headway._types.settings import Fallback, Rule
from headway._types.turn import Stop, StopCode

RULES: Mapping[ErrorClass, Rule] = {
    ErrorClass.RATE_LIMIT: Rule(retries=1),
    ErrorClass.OVERLOADED: Rule(retries=1),
    ErrorClass.TRANSIENT: Rule(retries=2),
    ErrorClass.AUTH: Rule(),  # Waiting never mends a key,
    ErrorClass.QUOTA: Rule(),  # or an empty account.
    ErrorClass.MODEL_UNAVAILABLE: Rule(),
    ErrorClass.BAD_REQUEST: Rule(),
    ErrorClass.CONTEXT_OVERFLOW: Rule(retries=2),  # Each retry is of a smaller request.
    ErrorClass.CONTENT_POLICY: Rule(then="stop"),  # Trying elsewhere must be someone's choice.
}

_MENDED_BY_TIME = (ErrorClass.RATE_LIMIT, ErrorClass.OVERLOADED, ErrorClass.TRANSIENT)
_STOP_CODES = {
    ErrorClass.CONTEXT_OVERFLOW: StopCode.CONTEXT_OVERFLOW,
    ErrorClass.CONTENT_POLICY: StopCode.CONTENT_POLICY,
}
MAX_BACKOFF_SECONDS = 60
MIN_LATE_WAIT_SECONDS = 0.5


@dataclass(frozen=True)
class Setback:
    code: StopCode
    what: str
    ready_at: float | None = None


@dataclass(frozen=True)
class Walk:
    """How far one step has come along its chain."""

    chain: tuple[str, ...]
    policy: Fallback
    position: int = 0
    retries: int = 0
    degenerations: int = 0
    setbacks: Mapping[str, Setback] = field(default_factory=dict)
    deadline: float | None = None  # Set once the chain is used up, and only hinted waits remain.
    late_requests: int = 0

    @property
    def model(self) -> str:
        return self.chain[self.position]


@dataclass(frozen=True)
class Send:
    walk: Walk
    why: str
    delay: float = 0


@dataclass(frozen=True)
class Shrink:
    walk: Walk


@dataclass(frozen=True)
class Correct:
    walk: Walk


Move = Send | Shrink | Correct | Stop


def request_bound(models: int, policy: Fallback) -> int:
    """The most requests that one step can send, summaries apart. The last 1 is a correction."""
    retries = max(rule.retries for rule in {**RULES, **policy.rules}.values())
    return models * (1 + retries) + policy.late_requests + 1


def after(walk: Walk, answer: Failure | Degenerated | Stunted, now: float, jitter: float) -> Move:
    """`jitter` is a random number from 0 to 1."""
    if walk.deadline is not None and not (isinstance(answer, Failure) and not answer.sent):
        walk = replace(walk, late_requests=walk.late_requests + 1)
    match answer:
        case Failure():
            return _after_failure(walk, answer, now, jitter)
        case Degenerated():
            return _after_repetition(walk, answer)
        case Stunted():
            what = f"hit its output limit after {answer.tokens} tokens; the provider or that limit is suspect"
            return move_on(_noting(walk, Setback(StopCode.OUTPUT_TRUNCATED, what)), now, jitter)


def move_on(walk: Walk, now: float, jitter: float) -> Send | Stop:
    """Take the next model. With none left, wait for one that said it will be ready soon, or stop."""
    if walk.deadline is None and walk.position + 1 < len(walk.chain):
        return _next_model(walk)
    deadline = now + walk.policy.deadline_seconds if walk.deadline is None else walk.deadline
    ready = [(s.ready_at, model) for model, s in walk.setbacks.items() if s.ready_at and s.ready_at < deadline]
    if not ready or now >= deadline or walk.late_requests >= walk.policy.late_requests:
        return _exhausted(walk)
    ready_at, model = min(ready)
    delay = max(_spread(ready_at - now, walk.policy, jitter), MIN_LATE_WAIT_SECONDS)
    walk = replace(walk, position=walk.chain.index(model), retries=0, deadline=deadline)
    return Send(walk, f"no model is ready; {model} {walk.setbacks[model].what}", min(delay, deadline - now))


def _after_failure(walk: Walk, failure: Failure, now: float, jitter: float) -> Move:
    policy, error_class, hint = walk.policy, failure.error_class, failure.retry_after_s
    rule = policy.rules.get(error_class) or RULES[error_class]
    ready_at = now + hint if hint is not None and error_class in _MENDED_BY_TIME else None
    code = _STOP_CODES.get(error_class, StopCode.PROVIDERS_EXHAUSTED)
    what = f"{error_class}: {failure.message}"
    walk = _noting(walk, Setback(code, what, ready_at))

    if failure.sent and walk.deadline is None and walk.retries < rule.retries:
        again = replace(walk, retries=walk.retries + 1)
        if error_class is ErrorClass.CONTEXT_OVERFLOW:
            return Shrink(again)
        if hint is None:
            backoff = min(policy.backoff_seconds * 2**walk.retries, MAX_BACKOFF_SECONDS)
            return Send(again, f"{walk.model} {what}", backoff * (0.5 + jitter))
        if hint <= policy.short_hint_seconds:
            return Send(again, f"{walk.model} {what}", _spread(hint, policy, jitter))
    if rule.then == "stop":
        return Stop(code=code, reason=f"{walk.model} {what}")
    return move_on(walk, now, jitter)


def _after_repetition(walk: Walk, answer: Degenerated) -> Move:
    what = f"repeated itself in its {answer.where}: {answer.excerpt!r}"
    walk = replace(_noting(walk, Setback(StopCode.DEGENERATE_OUTPUT, what)), degenerations=walk.degenerations + 1)
    if walk.degenerations == 1:
        return Correct(walk)
    if walk.degenerations == 2 and walk.deadline is None and walk.position + 1 < len(walk.chain):
        return _next_model(walk)
    return _exhausted(walk).but(code=StopCode.DEGENERATE_OUTPUT)


def _next_model(walk: Walk) -> Send:
    why = f"{walk.model} {walk.setbacks[walk.model].what}"
    return Send(replace(walk, position=walk.position + 1, retries=0), why)


def _noting(walk: Walk, setback: Setback) -> Walk:
    return replace(walk, setbacks={**walk.setbacks, walk.model: setback})


def _spread(hint: float, policy: Fallback, jitter: float) -> float:
    """Never sooner than the hint, and not at the same instant as every other turn."""
    return max(hint, 0) + jitter * (policy.backoff_seconds + max(hint, 0) / 10)


def _exhausted(walk: Walk) -> Stop:
    codes = {setback.code for setback in walk.setbacks.values()}
    lines = tuple(f"{model} {setback.what}" for model, setback in walk.setbacks.items())
    code = codes.pop() if len(codes) == 1 else StopCode.PROVIDERS_EXHAUSTED
    return Stop(code=code, reason="; ".join(lines), evidence=lines)
