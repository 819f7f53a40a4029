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
_SAMPLE_CHARS = 8192


@dataclass(frozen=True)
class TextFile:
    raw: str  # With its own line ends and byte-order mark, and its unreadable bytes escaped.
    encoding: str

    @classmethod
    def of(cls, data: bytes) -> "TextFile":
        encoding = json.detect_encoding(data[:4]).removesuffix("-sig")
        if encoding in ("utf-16", "utf-32"):  # With the byte order spelled out, the mark is kept as it is.
            encoding += "-le" if data.startswith(codecs.BOM_UTF16_LE) else "-be"
        return cls(data.decode(encoding, _errors(encoding)), encoding)

    @cached_property
    def shown(self) -> str:
        return _shown(self.raw.removeprefix("\ufeff"))

    @property
    def is_binary(self) -> bool:
        """A stray NUL does not make it so."""
        sample = self.shown[:_SAMPLE_CHARS]
        odd = sum(character < "\t" or "\x0e" <= character < "\x1b" or character == UNREADABLE for character in sample)
        return "\0" in sample and odd > max(1, len(sample) // 20)

    def replacing(self, start: int, end: int, new: str) -> bytes:
        """`start` and `end` are places in the text as it is shown."""
        old, (start, end) = self.shown[start:end], map(self._place, (start, end))
        return (self.raw[:start] + self._in_kind(old, new, start, end) + self.raw[end:]).encode(
            self.encoding, _errors(self.encoding)
        )

    def _place(self, shown: int) -> int:
        place = shown + self.raw.startswith("\ufeff")
        for pair in re.finditer("\r\n", self.raw):
            if pair.start() >= place:
                break
            place += 1
        return place

    def _in_kind(self, old: str, new: str, start: int, end: int) -> str:
        """Lines that stay keep their bytes. New ones end as their neighbours do."""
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
        changed = "".join(line for line, kept in lines if not kept)
        lost = "".join(line for line in own_lines if line in unused[_shown(line)])
        escapes = re.findall(f"{_ESCAPED.pattern}|{UNREADABLE}", lost)
        if _ESCAPED.search(self.raw) and changed.count(UNREADABLE) not in (0, len(escapes)):
            raise ValueError(
                f"{UNREADABLE} stands for a byte that is not UTF-8; keep all those of the text that you change, or none"
            )
        bytes_back = iter(escapes)

        def written(line: str) -> str:
            return re.sub(UNREADABLE, lambda _: next(bytes_back, UNREADABLE), line.replace("\n", line_end))

        return "".join(line if kept else written(line) for line, kept in lines)


def _shown(raw: str) -> str:
    return _ESCAPED.sub(UNREADABLE, raw.replace("\r\n", "\n").replace("\r", "\n"))


def _errors(encoding: str) -> str:
    return "surrogateescape" if encoding == "utf-8" else "surrogatepass"
