"""Do time and memory grow in line with the input? Each case runs at a usual size, and at ten times that."""

import json
import timeit
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from headway._inspect import scan
from headway._types.completion import RawCall
from headway._types.settings import Thresholds
from headway.activities.model.dialects.openai import StreamReader
from headway.activities.model.dialects.sse import Splitter
from headway.policies import redaction
from headway.policies.context import large_results
from headway.policies.detector.fingerprint import outcome_of
from headway.policies.detector.repetition import Watch
from headway.policies.models import replies
from headway.policies.models.hints import retry_hint
from headway.testing import Response, _wire


def _words(count: int) -> str:
    return " ".join(f"word{n}" for n in range(count))


def _read(stream: bytes) -> None:
    splitter, reader = Splitter(), StreamReader()
    for at in range(0, len(stream), 1024):
        for event in splitter.feed(stream[at : at + 1024]):
            reader.read(event)
    reader.completion()


def _stream(response: Response) -> bytes:
    return "".join(_wire.openai_events(response, 1, 1)).encode()


def _transcript(calls: int) -> list[object]:
    asked = ({"id": "c", "function": {"name": "f", "arguments": {"n": n}}} for n in range(calls))
    pairs = (
        ({"role": "assistant", "tool_calls": [c]}, {"role": "tool", "tool_call_id": "c", "content": "ok"})
        for c in asked
    )
    return [message for pair in pairs for message in pair]


# Each takes a scale, prepares its input, and gives the work to be timed.
CASES: dict[str, Callable[[int], Callable[[], object]]] = {
    "a reply's stream": lambda n: partial(_read, _stream(Response(text=_words(30_000 * n)))),
    "one stream line": lambda n: partial(_read, _stream(Response(calls=(("f", {"text": _words(30_000 * n)}),)))),
    "calls in a step": lambda n: partial(_read, _stream(Response(calls=(("f", {"text": _words(500)}),) * 12 * n))),
    "watching prose": lambda n: partial(_watch, _words(10_000 * n)),
    "watching ruled lines": lambda n: partial(_watch, "".join(f"{k} {'-' * 500}\n" for k in range(200 * n))),
    "arguments": lambda n: partial(replies.arguments_of, RawCall("", "f", json.dumps({"a": [[[1]]] * 3000 * n}))),
    "digesting a result": lambda n: partial(outcome_of, _words(30_000 * n), False),
    "digesting numbers": lambda n: partial(outcome_of, "1024,77.5,31337\n" * 10_000 * n, False),
    "an open fence": lambda n: partial(replies.unfenced, "```json" + "\n" * 50_000 * n),
    "a duration": lambda n: partial(retry_hint, {"retry-after": "1ms" * 1000 * n + "!"}, "", 0),
    "half a token": lambda n: partial(redaction.without_secrets, "eyJ-" * 2000 * n),
    "windowing a list": lambda n: partial(large_results.as_text, [{"id": k} for k in range(5000 * n)]),
    "redacting": lambda n: partial(redaction.without_secrets, "http://a.b/c?token " * 1000 * n),
    "scanning a run": lambda n: partial(scan.scan, _transcript(400 * n), Thresholds()),
}


def _watch(text: str) -> None:
    if Watch(Thresholds().repeated_chars).feed(text):
        raise AssertionError("this text was meant to be read to its end")


def input_size(_: Path) -> Iterator[str]:
    for name, case in CASES.items():
        (seconds, peak), (more_seconds, more_peak) = (_cost(case(scale)) for scale in (1, 10))
        yield f"{name}: time {more_seconds / seconds:.1f} times, memory {more_peak / peak:.1f} times"


def _cost(work: Callable[[], object]) -> tuple[float, int]:
    seconds = min(timeit.repeat(work, number=1, repeat=3))
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak
