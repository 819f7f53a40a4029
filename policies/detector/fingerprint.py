"""Reduces a call and its result to the little that the detector compares."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from headway._types.observation import Attempt, Outcome
from headway._types.settings import ActionType
from headway._types.text import digest, preview
from headway.policies.detector import causes, excerpts, readiness
from headway.policies.detector.action_types import (
    action_type,
    is_a_check,
    pause_of,
    shell_line,
    shell_use,
    what_it_does,
    writes_a_file,
)

# What differs between two runs of the same thing. A labelled checksum is content, and stays.
_NOISE = re.compile(
    r"""\b(?:
        (?P<clock>
            (?:\d{1,9}[hm])?\d{1,9}(?:\.\d+)?\ ?(?:[nµum]?s|secs?|(?:milli)?seconds?)
          | (?:pid|process(?:\ id)?|(?:duration|elapsed|took|latency)\w{0,8})\W{1,4}\d+(?:\.\d+)?
          | (?:request|trace|correlation|span)[ _-]?id\W{1,4}[\w-]+
        )
      | \d{4}-\d\d-\d\d[T\ ]\d\d[:_]\d\d(?:[:_]\d\d(?:[.,_]\d+)?)?Z?
      | \d\d?:\d\d:\d\d(?:[.,]\d+)?
      | 1\d{9}(?:\d{3}|\.\d+)?
      | [0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}
      | 0x[0-9a-f]{6,16}
      | (?<!sha1:)(?<!sha256:)(?=[0-9]{0,31}[a-f])(?=[a-f]{0,31}[0-9])[0-9a-f]{8,32}
      | (?=[0-9a-f]{0,5}\d[a-f])[0-9a-f]{6,7}
      | [a-z]{2,8}_(?=[a-z0-9]{0,24}\d[a-z])[a-z0-9]{8,40}
      | req_\w{6,64} | tmp/tmp\.?\w{6,10} | pytest-\d{1,9} | seed\W{1,3}\d{1,12}
    )\b""",
    re.VERBOSE | re.IGNORECASE,
)
# A line that only labels a value. Whatever the program, the value is noise if it or its label looks like an id's.
_LABELLED = re.compile(
    r"\W{0,4}(?P<label>[A-Za-z][\w ./()-]{0,48}?)[\"']?[:=# ][ \"'#]{0,3}(?P<value>[\w-]{1,40})\W{0,4}"
)
_ID_LABEL = re.compile(r"(?:[ -](?i:p?[gs]?id)|[a-z]I[dD]|(?i:\b(?:p[gp]?id|nonce|session|port)))$")
_RANDOM = re.compile(r"(?=.{5})(?:[\w-]*\d[A-Za-z][\w-]*|[\da-f]{6,}(?<=\d)(?<!\d{6}))")
_MEASURE = re.compile(r"\d+[A-Za-z]{1,5}")
_FRAME_LINES = 6  # Headers and footers are this near an end.
_EXIT_STATUS = re.compile(r"(?:exit|return)(?:ed with)?[ _]?(?:code|status)\W{0,3}(\d+)", re.IGNORECASE)
_SHELL_ERROR = re.compile(r"no such file|not found|permission denied|usage:|error:", re.IGNORECASE)
# What a tool that raises an exception puts around an exit status: the exception's class, and the command again.
_RAISED = re.compile(
    r"\A[\w.]{1,80}: |\bCommand .{0,1000}(?= returned non-zero)|(?<![^\s'\"`])(?:rg|grep) [^\n:]{0,200}"
)
_STATUS_WORDS = {
    *("code", "command", "empty", "error", "exit", "exited", "failed", "found", "match", "matches", "no", "non"),
    *("none", "output", "process", "return", "returncode", "returned", "status", "stderr", "stdout", "with", "zero"),
}
_UNDER_WAY = re.compile(
    r"(?<!not )\b(?:running(?! out)|in[ _]progress|pending|queued|not yet|still \w+ing)\b", re.IGNORECASE
)
_CUT = re.compile(r"truncated|left out|more lines|lines? omitted|to continue|offset=|\[\.\.\.\]", re.IGNORECASE)
_HOLLOW = re.compile(
    r"""(?>(?:[\s\[\]{},]|"\w+"\s*:(?:\s*(?:null|true|false|\d+|"(?:https?://[^"]*|[\w=-]*)"(?=\s*[,}])))?)+)"""
)
_COMMENTS = {"explanation", "justification", "reasoning", "thought"}
_COMMENTS_ON_A_COMMAND = {*_COMMENTS, "description", "reason", "summary", "title"}  # Elsewhere these are content.
_FILE_ARGUMENTS = ("path", "file", "file_path", "filePath", "filename", "target_file")
_RANGE = re.compile("offset|limit|line|range|start|end|head|tail", re.IGNORECASE)
_RANGE_OF_A_TEXT = re.compile(rf"{_RANGE.pattern}|^(?:from|to|first|last|begin|stop|length|count|size)", re.IGNORECASE)
_OUTAGE = re.compile(r"\b(?:429|50[234]|529)\b|rate.?limit|too many requests", re.IGNORECASE)
_NOTHING_FOUND = re.compile(
    r"\b(?:no|0) (?:\w+ )?(?:results?|match|hits|files|items)|not(?:hing)? found", re.IGNORECASE
)
_SLICE_CHARS = 2000
_OVERLAP_CHARS = 200
_WHOLE_CHARS = 16_000  # A longer result is seldom shown whole.
_LITTLE_CHARS = 60  # Room for a tool's wrapping of empty output.
_TARGET_ARGUMENTS = ("path", "file", "file_path", "filename", "url", "target", "id", "command", "query", "pattern")


def arguments_in(recorded: object) -> dict[str, Any]:
    """Reads arguments as another agent recorded them: an object, JSON text, or whatever its model wrote."""
    if isinstance(recorded, str):
        try:
            recorded = json.loads(recorded or "{}")
        except (ValueError, RecursionError):
            return {"unparsed": recorded}
    if recorded is None:
        return {}
    return recorded if isinstance(recorded, dict) else {"unparsed": recorded}


def attempt_of(
    tool: str, arguments: Mapping[str, Any], declared: ActionType | None = None, workspace: str = ""
) -> Attempt:
    def short(value: object) -> str:
        return preview(repr(value.removeprefix(f"{workspace}/") if workspace and isinstance(value, str) else value), 60)

    shown = ", ".join(f"{name}={short(value)}" for name, value in [*arguments.items()][:8] if value is not None)
    does = what_it_does(tool, arguments)
    file = next(filter(None, map(arguments.get, _FILE_ARGUMENTS)), None)
    comments = _COMMENTS if shell_line(arguments) is None else _COMMENTS_ON_A_COMMAND
    essential = {name: value for name, value in arguments.items() if name not in comments}
    shell = shell_use(tool, arguments)
    reads = file is not None and does is None
    unranged = {name: value for name, value in arguments.items() if not _RANGE_OF_A_TEXT.search(name)}
    return Attempt(
        tool=tool,
        signature=digest(tool, arguments),
        preview=preview(f"{tool}({shown})"),
        action=action_type(declared, arguments),
        shell=shell,
        does=does,
        essence=digest(tool, essential) if 0 < len(essential) < len(arguments) and (shell or does != "changes") else "",
        file=digest(tool, file, length=8) if reads else "",
        in_part=reads and any(value and _RANGE.search(name) for name, value in arguments.items()),
        pause=pause_of(tool, arguments),
        checks=is_a_check(tool, arguments),
        part_of=digest(tool, unranged) if len(unranged) < len(arguments) and not shell and does is None else "",
        writes_file=writes_a_file(tool, arguments),
    )


def outcome_of(result: str, failed: bool, searched: bool = False) -> Outcome:
    """Reduces a result to digests and flags. `searched` marks a search, for which no match is not a failure."""
    ids: list[str] = []
    quiet = "".join(_without_noise(_without_id_lines(result, ids), ids))
    if failed and searched and _is_no_match(quiet):
        return Outcome(digest=digest("no match"), failed=True, says="nothing_found")
    is_an_error = failed or (causes.reports_an_error(result) and not (searched and _is_no_match(quiet)))
    not_ready = readiness.says_not_ready(result, is_an_error)
    outcome = Outcome(digest=digest(quiet, failed), failed=failed, not_ready=not_ready)
    if (listing := readiness.without_ages(result)) is not None:
        outcome = outcome.but(ageless=digest("".join(_without_noise(_without_id_lines(listing, []), [])), failed))
    if is_an_error:
        outcome = outcome.but(
            cause=digest(causes.cause_in(quiet), length=8),
            no_such_tool=causes.says_no_such_tool(quiet),
            absent=causes.says_absent(quiet),
            error=_gist(causes.exception_in(result) or result),
        )
    elif len(result) <= _WHOLE_CHARS:
        outcome = outcome.but(sample=excerpts.sample_of(result))
    if failed:
        outcome = outcome.but(error=_gist(result.removeprefix("Error: ")))
        if _OUTAGE.search(quiet[:200]):
            return outcome.but(says="outage")
        return outcome.but(says="under_way") if _UNDER_WAY.search(quiet[:200]) else outcome
    short = quiet[: 4 * _LITTLE_CHARS]
    outcome = outcome.but(
        ids=digest(ids, length=8) if ids else "",
        hollow=short == quiet and ("[]" in short or short == "{}") and _HOLLOW.fullmatch(short) is not None,
        cut=len(result) > _WHOLE_CHARS or _CUT.search(result[-300:]) is not None,
    )
    if len(quiet) > _LITTLE_CHARS:
        is_wordy_no_match = searched and short == quiet and _NOTHING_FOUND.search(short)
        return outcome.but(says="nothing_found") if is_wordy_no_match else outcome
    if quiet == "[]" or _NOTHING_FOUND.search(quiet):
        return outcome.but(says="nothing_found")
    return outcome.but(says="under_way" if _UNDER_WAY.search(quiet) else "little")


def words_digest(text: str) -> str:
    return digest(text.lower().split(), length=8) if text.strip() else ""


def target_of(tool: str, arguments: Mapping[str, Any]) -> str:
    """What a call is aimed at, whatever its other options."""
    named = (arguments[name] for name in _TARGET_ARGUMENTS if name in arguments)
    return digest(tool, next(named, next(iter(arguments.values()), None)))


def _is_no_match(result: str) -> bool:
    status = _EXIT_STATUS.search(result[:2000])
    said = result.removeprefix("Error: ")
    if not status or status[1] != "1":
        return not status and not said.strip()
    says_only_the_status = set(re.findall("[a-z]+", _RAISED.sub("", said[:2000]).lower())) <= _STATUS_WORDS
    return says_only_the_status or not _SHELL_ERROR.search(said[:2000])


def _without_id_lines(text: str, ids: list[str]) -> str:
    """Masks header and footer lines that only give an id. A result that has nothing else is left as it is."""
    first = text.split("\n", _FRAME_LINES)
    lines = [*first[:-1], *first[-1].rstrip().rsplit("\n", _FRAME_LINES)]
    plain = []
    for line in lines:
        found = _LABELLED.fullmatch(line) if len(line) < 100 else None
        is_id = found and (
            _ID_LABEL.search(found["label"])
            or (_RANDOM.fullmatch(found["value"]) and not _MEASURE.fullmatch(found["value"]))
        )
        plain.append(f"{found['label']} #" if found and is_id else line)
    masked = [line for line, after in zip(lines, plain, strict=True) if line != after]
    if not masked or len(masked) == sum(map(bool, lines)):
        return text
    ids += masked
    return "\n".join(plain)


def _without_noise(text: str, ids: list[str]) -> Iterator[str]:
    """Yields the text with ids and times masked, and adds the ids to `ids`.

    It searches a slice at a time, because no other thread can run during a regular expression's search.
    """
    at = 0
    while at < len(text):
        end = at + _SLICE_CHARS
        near = _NOISE.search(text, at, end + _OVERLAP_CHARS)
        if near is None or near.start() >= end:
            yield text[at:end]
            at = end
        elif found := _NOISE.match(text, near.start()):  # Again, since the slice's end may have cut it short.
            yield f"{text[at : found.start()]}#"
            ids += () if found["clock"] else [found[0]]
            at = found.end()
        else:
            yield text[at : near.start() + 1]
            at = near.start() + 1


def _gist(error: str) -> str:
    # A long failure usually names its cause last.
    return preview(error, 240) if len(error) <= 240 else f"{preview(error[:100])} … {preview(error[-140:], 140)}"
