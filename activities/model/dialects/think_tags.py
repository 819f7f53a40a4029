"""Separates a thought that a model writes in tags from the answer that follows it, as the reply streams."""

import re
from typing import Literal

_OPENINGS = ("<think>", "<thinking>", "<thought>", "[THINK]")
_LONGEST_LEAD = 100

_GOES_ON_AS_PROSE = re.compile(r" [a-z]")

# A template may write the opening tag into the prompt, so that the reply has only the closing one.
_ONLY_CLOSED = re.compile(r"\n</think>[ \r]{0,8}\n|(?<! )</think>\n\n")


class ThinkTags:
    """Only a tag that opens the reply counts. Later ones are the answer's own words."""

    def __init__(self) -> None:
        self._state: Literal["opening", "thought", "after", "answer"] = "opening"
        self._closing = ""
        self._held = ""

    def feed(self, text: str) -> tuple[str, str]:
        """Gives what the text adds to the thought, and what it adds to the answer."""
        text = self._held + text
        thought = ""
        self._held = ""
        if self._state == "opening":
            lead = text.lstrip()
            opening = next((tag for tag in _OPENINGS if lead.startswith(tag)), "")
            if len(text) < _LONGEST_LEAD and any(f"{tag} ".startswith(lead) for tag in _OPENINGS):
                self._held = text
                return "", ""
            if opening and not _GOES_ON_AS_PROSE.match(lead, len(opening)):
                self._state = "thought"
                self._closing = f"{opening[0]}/{opening[1:]}"
                text = lead[len(opening) :]
            else:
                self._state = "answer"
        if self._state == "thought":
            thought, closed, text = text.partition(self._closing)
            if not closed:
                # The end is held back, since it may be the start of the closing tag.
                self._held = thought[-len(self._closing) :]
                return thought[: -len(self._closing)], ""
            self._state = "after"
        if self._state == "after":
            text = text.lstrip()
            if text:
                self._state = "answer"
        return thought, text

    def rest(self) -> tuple[str, str]:
        """Gives the text that was held back, as a thought and an answer."""
        held = self._held
        self._held = ""
        return (held, "") if self._state == "thought" else ("", held)


def split_unopened(text: str) -> tuple[str, str]:
    """Splits a whole reply into thought and answer, where the opening tag was missing or was taken for prose."""
    opened = text.lstrip().startswith("<think>")
    closing = re.search(r"</think>(?! [a-z])", text) if opened else _ONLY_CLOSED.search(text)
    thought = text[: closing.start()].lstrip().removeprefix("<think>") if closing else ""
    if closing is None or "<think>" in thought or thought.count("`") % 2:
        return "", text
    return thought, text[closing.end() :].lstrip()


def answer_in(text: str) -> str:
    """Gives a whole reply without its thought."""
    tags = ThinkTags()
    _, streamed = tags.feed(text)
    _, held = tags.rest()
    _, answer = split_unopened(streamed + held)
    return answer
