"""Reduces a call and its result to the little that the detector compares."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from headway._types.observation import Attempt, Outcome
from headway._types.settings import ActionType
from headway._types.text import digest, preview
from headway.policies.detector.action_types import action_type, shell_use

# What differs between two runs of the same thing. A labelled checksum is content, and stays.
_NOISE = re.compile(
    r"""\b(?:
        \d{4}-\d\d-\d\d[T\ ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?Z?
      | \d\d?:\d\d:\d\d(?:[.,]\d+)?
      | 1\d{9}(?:\d{3}|\.\d+)?
      | (?:\d{1,9}[hm])?\d{1,9}(?:\.\d+)?\ ?(?:[nµum]?s|secs?|(?:milli)?seconds?)
      | (?:pid|process(?:\ id)?|(?:duration|elapsed|took|latency)\w{0,8})\W{1,4}\d+(?:\.\d+)?
      | (?:request|trace|correlation|span)[ _-]?id\W{1,4}[\w-]+
      | [0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}
      | 0x[0-9a-f]{6,16}
      | (?<!sha1:)(?<!sha256:)(?=[0-9]{0,31}[a-f])(?=[a-f]{0,31}[0-9])[0-9a-f]{8,32}
      | req_\w{6,64} | tmp/tmp\w{6,10}
    )\b""",
    re.VERBOSE | re.IGNORECASE,
)
_OUTAGE = re.compile(r"\b(?:429|50[234]|529)\b|rate.?limit|too many requests", re.IGNORECASE)
_NOTHING_FOUND = re.compile(
    r"\b(?:no|0) (?:\w+ )?(?:results?|match|hits|files|items)|not(?:hing)? found", re.IGNORECASE
)
_SLICE_CHARS = 2000
_OVERLAP_CHARS = 200
_LITTLE_CHARS = 60  # Room for a tool's wrapping of empty output.
_TARGET_ARGUMENTS = ("path", "file", "file_path", "filename", "url", "target", "id", "command", "query", "pattern")


def attempt_of(
    tool: str, arguments: Mapping[str, Any], declared: ActionType | None = None, workspace: str = ""
) -> Attempt:
    def short(value: object) -> str:
        return preview(repr(value.removeprefix(f"{workspace}/") if workspace and isinstance(value, str) else value), 60)

    shown = ", ".join(f"{name}={short(value)}" for name, value in [*arguments.items()][:8] if value is not None)
    return Attempt(
        tool=tool,
        signature=digest(tool, arguments),
        preview=preview(f"{tool}({shown})"),
        action=action_type(declared, arguments),
        shell=shell_use(arguments),
    )


def outcome_of(result: str, failed: bool) -> Outcome:
    quiet = "".join(_without_noise(result))
    outcome = Outcome(digest=digest(quiet, failed), failed=failed)
    if failed:
        return outcome.but(
            error=_gist(result.removeprefix("Error: ")), says="outage" if _OUTAGE.search(quiet[:200]) else "much"
        )
    if len(quiet) > _LITTLE_CHARS:
        return outcome
    return outcome.but(says="nothing_found" if quiet == "[]" or _NOTHING_FOUND.search(quiet) else "little")


def target_of(tool: str, arguments: Mapping[str, Any]) -> str:
    """What a call is aimed at, whatever its other options."""
    named = (arguments[name] for name in _TARGET_ARGUMENTS if name in arguments)
    return digest(tool, next(named, next(iter(arguments.values()), None)))


def _without_noise(text: str) -> Iterator[str]:
    """A slice at a time, because the interpreter runs nothing else during a search."""
    at = 0
    while at < len(text):
        end = at + _SLICE_CHARS
        near = _NOISE.search(text, at, end + _OVERLAP_CHARS)
        if near is None or near.start() >= end:
            yield text[at:end]
            at = end
        elif found := _NOISE.match(text, near.start()):  # Again, since the slice's end may have cut it short.
            yield f"{text[at : found.start()]}#"
            at = found.end()
        else:
            yield text[at : near.start() + 1]
            at = near.start() + 1


def _gist(error: str) -> str:
    # A long failure usually names its cause last.
    return preview(error, 240) if len(error) <= 240 else f"{preview(error[:100])} … {preview(error[-140:], 140)}"
