"""Notices a model repeating itself inside one message, as it streams."""

import re

MAX_PERIOD = 4000
_STRIDE = 200  # The tail is looked at once in so many characters, which keeps the work linear.
_PROBE = 48
_TIMES = 4
_MAX_PERIODS_TRIED = 100
_FILLER_CHARS = 16_000  # Rules, padding and rows of zeros are normal, up to a point.
_LIST_MARK = re.compile(r"(?m)^[ \t]*(?:\d+[.):]|[-*•])[ \t]+")


class Watch:
    """Watches one stream of text for a passage that keeps repeating. It keeps only a bounded tail."""

    def __init__(self, repeated_chars: int) -> None:
        self._needed = repeated_chars
        self._keep = max(MAX_PERIOD * _TIMES, _FILLER_CHARS, repeated_chars)
        self._tail = ""
        self._fresh = ""

    def feed(self, text: str) -> str | None:
        """Adds text, and gives the passage that repeats, or None if there is none yet."""
        fresh = self._fresh + text
        whole_strides = len(fresh) - len(fresh) % _STRIDE
        self._fresh = fresh[whole_strides:]
        for start in range(0, whole_strides, _STRIDE):
            self._tail = self._tail[-self._keep :] + fresh[start : start + _STRIDE]
            if passage := _repeating(self._tail, _TIMES, self._needed, _PROBE):
                return passage
        return None


def repeating_tail(text: str) -> str | None:
    """The lower bar for a reply that ran into its output limit: three times is enough, whatever the list's numbers."""
    tail = text[-MAX_PERIOD * _TIMES :]
    last_line_cut = tail.rpartition("\n")[0] + "\n"
    for candidate in (tail, _LIST_MARK.sub("", tail), _LIST_MARK.sub("", last_line_cut)):
        if passage := _repeating(candidate, times=3, at_least=36, probe=12):
            return passage
    return None


def _repeating(text: str, times: int, at_least: int, probe: int) -> str | None:
    """Each earlier place where the last few characters occur suggests a period; check it."""
    ending = text[-probe:]
    end = len(text) - 1
    floor = max(0, len(text) - probe - MAX_PERIOD)
    # Inside a ruled line every place matches, and the nearest says all there is to say.
    for _ in range(_MAX_PERIODS_TRIED if _has_words(ending) else 1):
        if len(ending) < probe or (at := text.rfind(ending, floor, end)) < 0:
            break
        period = len(text) - probe - at
        end = at + probe - 1
        passage = text[-period:]
        span = max(times * period, at_least if _has_words(passage) else _FILLER_CHARS)
        if span <= len(text) and text.endswith(text[-span:-period]):
            return passage
    return None


def _has_words(text: str) -> bool:
    return sum(map(str.isalpha, set(text[-200:]))) >= 2
