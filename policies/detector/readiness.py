"""Reads from a result that the thing which was checked is not ready yet, so that checking again is a poll."""

import re

_READ_CHARS = 8000
_SHORT_CHARS = 200

_UNFINISHED = (
    r"pending|queued|in[ _-]?progress|starting|initiali[sz]ing|provisioning|creating|deploying|updating|building"
    r"|processing|converting|restarting|terminating|draining|progressing|waiting|running"
)
# A field whose value is an unfinished state, in JSON, YAML or XML.
_STATE_FIELD = re.compile(
    rf"(?:status|state|phase|health)[\\\"' ]{{0,3}}[:=>][\\\"' ]{{0,4}}(?:[a-z]{{1,20}}_){{0,3}}(?:{_UNFINISHED})\b"
    r"|\b(?:ready|done|finished|completed?)[\\\"' ]{0,3}[:=][\\\"' ]{0,4}false\b",
    re.IGNORECASE,
)
# A table's cell that holds such a state, as kubectl, helm and gh print them.
_STATE_CELL = re.compile(
    r"(?:  |\t|\\t|\d )(?:Pending|ContainerCreating|PodInitializing|Terminating|NotReady|Init:\d|<pending>"
    r"|pending|queued|in_progress|Progressing)(?![A-Za-z])"
)
_SENTENCE = re.compile(
    r"\bnot (?:yet )?ready\b|\bnot (?!(?:yet )?(?:implemented|supported))(?:\w{1,20} )?yet\b"
    r"|\bwaiting for\b|\bstill (?!failing)\w{1,20}ing\b"
    r"|\bis (?:starting|initiali[sz]ing|in progress|pending)\b",
    re.IGNORECASE,
)
_BARE_STATE = re.compile(rf"(?<!not )\b(?:{_UNFINISHED})\b(?! out)", re.IGNORECASE)
# An error uses most of those words as verbs, as in "Error running the query".
_BARE_STATE_IN_AN_ERROR = re.compile(r"(?<!not )\b(?:pending|queued|in[ _-]progress)\b", re.IGNORECASE)
_POD_IS_RUNNING = re.compile(r"(?<=\d)/\d{1,4} {1,40}Running")
# So many of so many are ready. A pod that has completed or crashed is at 0/1 too, but waiting will not change that.
_READY_COUNT = re.compile(
    r"(?<![\w/.])(\d{1,4})/(\d{1,4})(?= {1,40}(?:Running\b|\d|ready\b|(?:replicas|pods|nodes)\b))"
)

_SHOWS_AGES = re.compile(r"\bAGE\b|\bAge\b| ago\b|\bUp \d")
_AGE = re.compile(
    r"\b(?:\d{1,4}[smhdy]){1,3}\b|\b\d{1,4} (?:second|minute|hour|day)s?\b|\b(?i:about an?) (?:minute|hour)\b"
)


def says_not_ready(result: str, is_an_error: bool) -> bool:
    """A word such as "pending" counts only in a short result, or where a state stands: in a field or a table."""
    text = result[:_READ_CHARS]
    bare_state = _BARE_STATE_IN_AN_ERROR if is_an_error else _BARE_STATE
    if len(text) <= _SHORT_CHARS and bare_state.search(_POD_IS_RUNNING.sub("", text)):
        return True
    if any(int(ready) < int(wanted) for ready, wanted in _READY_COUNT.findall(text)):
        return True
    ends = f"{text[:_SHORT_CHARS]}\n{result[-_SHORT_CHARS:]}"
    return bool(_STATE_FIELD.search(text) or _STATE_CELL.search(text) or _SENTENCE.search(ends))


def without_ages(result: str) -> str | None:
    """Gives a listing without the ages that grow while nothing else changes, or None if it shows no ages."""
    if not _SHOWS_AGES.search(result[:_READ_CHARS]) or len(result) > 8 * _READ_CHARS:
        return None
    return " ".join(_AGE.sub("#", result).split())  # A table's padding changes with the width of its ages.
