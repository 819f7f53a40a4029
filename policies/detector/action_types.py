"""Names the kind of action that a call takes, so that five failed pushes count together, and guesses what it does."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from headway._types.settings import ActionType

_PROGRAMS = {
    ActionType.K8S_OPERATION: r"kubectl|helm|kustomize|oc|k3s|minikube|argocd|flux",
    ActionType.CI_CD: r"gh (?:run|workflow|pr checks)|glab ci|docker(?:-compose)?|podman|terraform|circleci|act",
    ActionType.GIT_OPERATION: r"git|gh|glab",
    ActionType.CODE_CHANGE: r"sed -i\S*|patch|apply_patch",
}
# The start of a command, past assignments, wrappers and the program's folder.
_WRAPPERS = r"[ \t]*+(?:(?:\w++=\S*+|sudo|env|time|nohup|timeout \S++) ++){0,8}(?:[\w./-]*/)?"
_START = rf"(?:^|[;&|(\n]|sh -l?c ['\"]){_WRAPPERS}"
_PATTERNS = {action: re.compile(rf"{_START}(?:{programs})(?:\s|$)") for action, programs in _PROGRAMS.items()}
_WAITS = re.compile(rf"{_START}sleep +\d")
_SEARCH = r"(?:xargs (?:-\S+ ){0,4})?(?:[ezf]?grep|rg|ag|ack|git grep|pgrep|which|command -v|find|fd|lsof|test|\[)"
_SEARCHES = re.compile(rf"{_START}{_SEARCH}\s")
_LOOKERS = "cat|head|tail|less|ls|nl|wc|sed|awk|cut|sort|uniq|tr|echo|pwd|cd|stat|file|du|df|tree|diff|ps"
_ONLY_LOOKS = re.compile(rf"{_WRAPPERS}(?:{_SEARCH}|{_LOOKERS}|git (?:status|log|diff|show))(?:\s|$)")
_WRITES = re.compile(
    rf"{_START}(?:(?:sed|perl) (?:-\w+ ){{0,4}}(?:-\w*i|--in-place)"
    r"|(?:tee|patch|apply_patch|cp|mv|rm|mkdir|touch|chmod|ln)\s)"
    r"|\s-(?:delete|exec rm)\b|(?<![\d&=<>-])>>?+ *+(?!/dev/|&)[\w./~$]"
)
_QUOTED = re.compile("'[^']*'|\"[^\"]*\"")
_NAME_PARTS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_CHANGING = {
    *("add", "append", "apply", "create", "delete", "edit", "insert", "move", "patch", "put", "remove", "rename"),
    *("replace", "save", "send", "set", "update", "upload", "upsert", "write"),
    *("archive", "assign", "book", "cancel", "close", "mark", "post", "publish", "submit", "tag", "transfer"),
}
_LOOKING = {"fetch", "find", "get", "list", "read", "search", "show"}  # As in get_post.
_NEW_CONTENT = {"content", "contents", "diff", "edits", "file_text", "new_str", "new_string", "new_text", "patch"}
_WAITING = {"await", "poll", "sleep", "wait"}
_READ_CHARS = 2000


def shell_line(arguments: Mapping[str, Any]) -> str | None:
    match arguments.get("command", arguments.get("cmd")):
        case str(line):
            return line[:_READ_CHARS]
        case list(words):
            return " ".join(map(str, words))[:_READ_CHARS]
    return None


def action_type(declared: ActionType | None, arguments: Mapping[str, Any]) -> ActionType:
    if declared:
        return declared
    if (line := shell_line(arguments)) is None:
        return ActionType.TOOL_USE
    return next((action for action, pattern in _PATTERNS.items() if pattern.search(line)), ActionType.COMMAND)


def shell_use(tool: str, arguments: Mapping[str, Any]) -> Literal["runs", "waits"] | None:
    """A line that sleeps, an empty one, or no keys for a running command, is how a shell tool waits for something."""
    if (line := shell_line(arguments)) is not None:
        return "waits" if not line.strip() or _WAITS.search(line) else "runs"
    words = _words(tool) | _words(str(arguments.get("action", "")))
    sends_nothing = "stdin" in words and not any(arguments.get(name) for name in ("chars", "input", "text", "data"))
    reads_a_job = "output" in words and not words.isdisjoint(("bash", "shell", "task", "command", "process"))
    return "waits" if sends_nothing or reads_a_job or words & _WAITING else None


def what_it_does(tool: str, arguments: Mapping[str, Any]) -> Literal["changes", "searches", "looks"] | None:
    """For a shell, whose declared effect says little, and for other agents' tools, which declare none."""
    words = _words(tool)
    if not _NEW_CONTENT.isdisjoint(name for name, value in arguments.items() if value is not None):
        return "changes"
    if (line := shell_line(arguments)) is not None:
        line = _QUOTED.sub("x", line)
        if _WRITES.search(line):
            return "changes"
        if not all(_ONLY_LOOKS.match(part) for part in re.split(r"[;|\n]|&&", line) if part.strip()):
            return None
        return "searches" if _SEARCHES.search(line) else "looks"
    if words & _CHANGING and words.isdisjoint(_LOOKING):
        return "changes"
    in_files = "search" in words and not words.isdisjoint(("code", "file", "files"))
    return "searches" if in_files or words & {"grep", "glob"} or arguments.keys() & {"pattern", "regex"} else None


def _words(name: str) -> set[str]:
    return {part.lower() for part in _NAME_PARTS.findall(name[:200])}
