"""A text file as the model is shown it, and the way back to its bytes. Whatever is not edited stays byte for byte."""

import codecs
import json
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

UNREADABLE = "\ufffd"  # Shown for each byte that is not of the file's encoding.

_LINE_END = re.compile(r"\r\n|\r|\n")
_LINE = re.compile(r"[^\r\n]*+(?:\r\n|\r|\n)|[^\r\n]++")
_ESCAPED = re.compile("[\ud800-\udfff]")
_NOT_ASCII = re.compile("[^\\x00-\\x7f\\ud800-\\udfff]")
_WORD = re.compile("[\\w\ufffd\\ud800-\\udfff]+")
_SAMPLE_CHARS = 8192


@dataclass(frozen=True)
class TextFile:
    raw: str  # With its own line ends and byte-order mark, and its unreadable bytes escaped.
    encoding: str

    @classmethod
    def of(cls, data: bytes) -> "TextFile":
        has_a_stray_nul = data[:4].isascii() and data[:4].count(0) == 1
        encoding = "utf-8" if has_a_stray_nul else json.detect_encoding(data[:4]).removesuffix("-sig")
        if encoding in ("utf-16", "utf-32"):  # With the byte order spelled out, the mark is kept as it is.
            encoding += "-le" if data.startswith(codecs.BOM_UTF16_LE) else "-be"
        return cls(data.decode(encoding, _errors(encoding)), encoding)

    @cached_property
    def shown(self) -> str:
        return _shown(self.raw.removeprefix("\ufeff"))

    @property
    def is_binary(self) -> bool:
        """Whether the file has a NUL among many unprintable characters. One stray NUL does not make it binary."""
        sample = self.shown[:_SAMPLE_CHARS]
        odd = sum(character < "\t" or "\x0e" <= character < "\x1b" or character == UNREADABLE for character in sample)
        return "\0" in sample and odd > max(1, len(sample) // 20)

    def replacing(self, start: int, end: int, new: str, with_its_line_ends: bool = False) -> bytes:
        """Gives the file's bytes with `new` in place of a range. `start` and `end` are offsets in the shown text."""
        start = self._raw_offset(start)
        end = self._raw_offset(end)
        if with_its_line_ends:
            written = self._with_unreadable_bytes(new, self.raw[start:end])
        else:
            written = self._matching_old_lines(new, start, end)
        whole = self.raw[:start] + written + self.raw[end:]
        if _ESCAPED.search(whole) and _NOT_ASCII.search(written) and not _NOT_ASCII.search(self.raw):
            raise ValueError("the file is not UTF-8, so only ASCII can be added to it; or write all of it anew")
        return whole.encode(self.encoding, _errors(self.encoding))

    def _raw_offset(self, shown: int) -> int:
        """Converts an offset in the shown text to one in `raw`, which keeps its byte-order mark and its CRLFs."""
        place = shown + 1 if self.raw.startswith("\ufeff") else shown
        for pair in re.finditer("\r\n", self.raw):
            if pair.start() >= place:
                break
            place += 1
        return place

    def _matching_old_lines(self, new: str, start: int, end: int) -> str:
        """Converts new text to the file's style.

        Unchanged lines keep their bytes, and new ones end as their neighbours do.
        """
        ends = (
            _LINE_END.findall(self.raw, start, end)
            or _LINE_END.findall(self.raw, end)[:1]
            or _LINE_END.findall(self.raw)
        )
        line_end = Counter(ends).most_common(1)[0][0] if ends and "\r" not in new else "\n"
        own_lines = _LINE.findall(self.raw, start, end)
        unused: dict[str, list[str]] = {}
        for line in reversed(own_lines):
            unused.setdefault(_shown(line), []).append(line)
        lines = [
            (unused[line].pop(), True) if unused.get(line) else (line, False)
            for line in re.findall(r"[^\n]*+\n|[^\n]++", new)
        ]
        lost = "".join(line for line in own_lines if line in unused[_shown(line)])
        changed = self._with_unreadable_bytes("".join(line for line, kept in lines if not kept), lost)
        restored = iter(re.findall(r"[^\n]*+\n|[^\n]++", changed))
        return "".join(line if kept else next(restored).replace("\n", line_end) for line, kept in lines)

    def _with_unreadable_bytes(self, new: str, old: str) -> str:
        """Restores the unreadable bytes in `new`.

        Such a byte goes back only into the word of `old` that it came from.
        """
        if not _ESCAPED.search(self.raw):
            return new
        own: dict[str, set[str]] = {}
        for word in _WORD.findall(old):
            own.setdefault(_shown(word), set()).add(word)

        def restored(word: re.Match[str]) -> str:
            if UNREADABLE in word[0] and len(own.get(word[0], ())) != 1:
                raise ValueError(
                    f"{UNREADABLE} stands for a byte that is not UTF-8, so {word[0][:40]!r} cannot be written"
                )
            return next(iter(own[word[0]])) if UNREADABLE in word[0] else word[0]

        return _WORD.sub(restored, new)


def _shown(raw: str) -> str:
    return _ESCAPED.sub(UNREADABLE, raw.replace("\r\n", "\n").replace("\r", "\n"))


def _errors(encoding: str) -> str:
    return "surrogateescape" if encoding == "utf-8" else "surrogatepass"
