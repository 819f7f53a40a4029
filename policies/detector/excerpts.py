"""Notices that results are only parts of a text which the model has read whole.

A text is too large to keep, so the detector keeps a sample: the smallest hashes of its three-word phrases. If another
result is a part of that text, then each of its hashes that is small enough to belong in the sample is in the sample.
A further page of a listing fails that test almost surely. A short unrelated result can pass it by having no hash that
is small enough, so passing counts only when the call names the same target, or when it shares a hash that
no earlier part did. The wrapping that a tool puts around every result is shared each time, and so counts once at most.
"""

import zlib

from headway._types.base import Frozen
from headway._types.observation import Attempt, Outcome

_HASHES = 12
_DIGITS = 6
_FEWEST_WORDS = 8
_TEXTS_KEPT = 4


class ReadText(Frozen):
    tool: str
    target: str
    sample: str
    parts: int = 0  # Of this text, that the tool has returned since it last returned something else.
    shared: str = ""  # The hashes that those parts had too.


def sample_of(text: str) -> str:
    words = text.replace("\\n", " ").split()[1:-1]  # A part may begin or end in the middle of a word.
    if len(words) < _FEWEST_WORDS:
        return ""
    phrases = map(" ".join, zip(words, words[1:], words[2:], strict=False))
    hashes = {zlib.crc32(phrase.encode(errors="replace")) >> 8 for phrase in phrases}
    return "".join(f"{each:0{_DIGITS}x}" for each in sorted(hashes)[:_HASHES])


def after_reading(texts: tuple[ReadText, ...], call: Attempt, outcome: Outcome) -> tuple[ReadText, ...]:
    """Counts a result against each remembered text, and remembers it too if it is a part of none."""
    target = call.part_of or call.signature
    counted = tuple(_counted(text, target, outcome.sample) if text.tool == call.tool else text for text in texts)
    is_a_part = any(after.parts > before.parts for before, after in zip(texts, counted, strict=True))
    if is_a_part or outcome.cut or len(outcome.sample) < _HASHES * _DIGITS:
        return counted
    kept = sorted(counted, key=lambda text: text.parts > 0)[1 - _TEXTS_KEPT :]
    return (*kept, ReadText(tool=call.tool, target=target, sample=outcome.sample))


def parts_read_again(texts: tuple[ReadText, ...], call: Attempt) -> int:
    """Gives how many parts of one text this call's tool has returned since it returned the whole."""
    return max((text.parts for text in texts if text.tool == call.tool), default=0)


def _counted(text: ReadText, target: str, sample: str) -> ReadText:
    whole = _hashes(text.sample)
    comparable = {each for each in _hashes(sample) if each <= max(whole)}
    if not comparable <= whole:
        return text.but(parts=0, shared="")
    if not sample or sample == text.sample:
        return text
    shared = _hashes(text.shared)
    is_a_part = target == text.target or not comparable <= shared
    return text.but(parts=text.parts + is_a_part, shared="".join(sorted(shared | comparable)))


def _hashes(sample: str) -> set[str]:
    return {sample[at : at + _DIGITS] for at in range(0, len(sample), _DIGITS)}
