"""Parts a thought that a model writes in tags from the answer that follows it, as it streams."""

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
        """What it adds to the thought, and to the answer."""
        text, thought, self._held = self._held + text, "", ""
        if self._state == "opening":
            lead = text.lstrip()
            opening = next((tag for tag in _OPENINGS if lead.startswith(tag)), "")
            if len(text) < _LONGEST_LEAD and any(f"{tag} ".startswith(lead) for tag in _OPENINGS):
                self._held = text
                return "", ""
            if opening and not _GOES_ON_AS_PROSE.match(lead, len(opening)):
                self._state, self._closing, text = "thought", f"{opening[0]}/{opening[1:]}", lead[len(opening) :]
            else:
                self._state = "answer"
        if self._state == "thought":
            thought, closed, text = text.partition(self._closing)
            if not closed:
                thought, self._held = thought[: -len(self._closing)], thought[-len(self._closing) :]
                return thought, ""
            self._state = "after"
        if self._state == "after" and (text := text.lstrip()):
            self._state = "answer"
        return thought, text

    def rest(self) -> tuple[str, str]:
        held, self._held = self._held, ""
        return (held, "") if self._state == "thought" else ("", held)


def split_unopened(text: str) -> tuple[str, str]:
    """The thought, and the answer. It also takes a thought whose opening passed for prose."""
    opened = text.lstrip().startswith("<think>")
    found = re.search(r"</think>(?! [a-z])", text) if opened else _ONLY_CLOSED.search(text)
    thought = text[: found.start()].lstrip().removeprefix("<think>") if found else ""
    if found is None or "<think>" in thought or thought.count("`") % 2:
        return "", text
    return thought, text[found.end() :].lstrip()


def answer_in(text: str) -> str:
    tags = ThinkTags()
    return split_unopened(tags.feed(text)[1] + tags.rest()[1])[1]
