"""Recognises one error in many results.

A model that is stuck seldom repeats itself exactly. It writes the script again under a new name, and the script dies of
the same thing on another line. Often the tool reports that as a success whose text holds the traceback.
"""

import re

_END_CHARS = 300
_MOST_CHARS = 8000

_BAD_EXIT = re.compile(r"(?:exit|return)(?:ed with)?[ _]?(?:code|status)[^\w-]{0,4}[1-9]", re.IGNORECASE)
_GOOD_EXIT = re.compile(r"(?:exit|return)(?:ed with)?[ _]?(?:code|status)[^\w-]{0,4}0", re.IGNORECASE)
_OPENS_WITH_ERROR = re.compile(
    r"""\W{0,4}(?:(?:error|fatal)["']?:(?! ?(?:null|none|false|0|""|\[\]|\{\}))|error \w+ing\b)""", re.IGNORECASE
)
_EXCEPTION = re.compile(r"^(?:Uncaught )?[\w.]{0,80}(?:Error|Exception)(?: \[\w{1,40}\])?: \S.*", re.MULTILINE)
_STACK = re.compile(r'^ {1,8}(?:File "|at \S)', re.MULTILINE)
# An indented line of a stack trace, or a line of source with the caret that points into it.
_STACK_LINE = re.compile(r"^(?:[^\n]{0,400}\n[ \t]{0,400}\^[\^~]*|[ \t][^\n]*)$", re.MULTILINE)
_SCRIPT_OR_LINE = re.compile(
    r"(?<![\w./#-])[\w./#-]{0,200}?(?:te?mp|scratch)[\w./#-]{0,200}(?::\d+)*|\bline \d+|(?<=\w):\d{1,6}(?::\d{1,6})?$",
    re.MULTILINE,
)
_ABSENT = re.compile(r"not found|no such|not exist|\b404\b|no \w{1,20} found|NotFound", re.IGNORECASE)
_NO_SUCH_TOOL = re.compile(r"tool \S{1,100} not found|no such tool|unknown tool\b", re.IGNORECASE)


def reports_an_error(result: str) -> bool:
    """Whether a result that no one marked as a failure says itself that it is one."""
    head = _unescaped(result[:_END_CHARS])
    tail = _unescaped(result[-4 * _END_CHARS :])
    ends = f"{head}\n{tail[-_END_CHARS:]}"
    if _GOOD_EXIT.search(ends):
        return False
    crashed = _STACK.search(tail) and _EXCEPTION.search(tail)
    return bool(crashed or _BAD_EXIT.search(ends) or _OPENS_WITH_ERROR.match(head) or _EXCEPTION.match(head))


def cause_in(error: str) -> str:
    """Gives an error without what says where it happened: its stack, its line and its script's temporary name."""
    if len(error) > _MOST_CHARS:
        return error
    text = _unescaped(error)
    if _STACK.search(text) and _EXCEPTION.search(text):  # With no message, only the stack tells two errors apart.
        return " ".join(_SCRIPT_OR_LINE.sub("#", _STACK_LINE.sub("", text)).split())
    return text if says_absent(text) else _SCRIPT_OR_LINE.sub("#", text)


def exception_in(error: str) -> str | None:
    """Gives the last line that names an exception."""
    lines: list[str] = _EXCEPTION.findall(_unescaped(error[-_MOST_CHARS:]))
    return lines[-1] if lines else None


def says_absent(error: str) -> bool:
    """Whether the error only says that what was asked for is not there, which can be true of many things in turn."""
    head = error[:_END_CHARS]
    return bool(_ABSENT.search(head)) and not says_no_such_tool(head) and "command not found" not in head.lower()


def says_no_such_tool(error: str) -> bool:
    """Whether the error says that a tool does not exist."""
    return bool(_NO_SUCH_TOOL.search(error[:_END_CHARS]))


def _unescaped(text: str) -> str:
    """Many tools wrap their output in JSON."""
    return text.replace("\\n", "\n").replace('\\"', '"').replace("\r", "")
