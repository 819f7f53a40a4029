"""Parts a thought that a model writes in tags from the answer that follows it, as it streams."""

import re
from typing import Literal

_OPENINGS = ("<think>", "<thinking>", "<thought>", "[THINK]")
_LONGEST_LEAD = 100

# A template may write the opening tag into the prompt, so that the reply has only the closing one.
_ONLY_CLOSED = re.compile(r"\n</think>[ \r]{0,8}\n|</think>\n\n")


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
            if opening := next((tag for tag in _OPENINGS if lead.startswith(tag)), None):
                self._state, self._closing, text = "thought", f"{opening[0]}/{opening[1:]}", lead[len(opening) :]
            elif len(text) < _LONGEST_LEAD and any(tag.startswith(lead) for tag in _OPENINGS):
                self._held = text
                return "", ""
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
    """The thought, and the answer."""
    found = _ONLY_CLOSED.search(text)
    if found is None or "<think>" in (thought := text[: found.start()]) or thought.count("`") % 2:
        return "", text
    return thought, text[found.end() :].lstrip()
