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
_WHOLE_CONTENT = {"content", "contents", "file_text"}
_NEW_CONTENT = {*_WHOLE_CONTENT, "diff", "edits", "new_str", "new_string", "new_text", "patch"}
_WAITING = {"await", "poll", "sleep", "wait"}
_PAUSING = {"delay", "nap", "pause", "sleep", "snooze", "wait"}
_OF_TIME = {"a", "and", "bit", "for", "minutes", "ms", "seconds", "secs", "time", "timer", "tool", "until", "while"}
_CHECKING = {
    *("check", "describe", "fetch", "get", "health", "healthz", "info", "inspect", "is", "isready", "kubectl", "list"),
    *("log", "logs", "ls", "monitor", "ping", "pods", "progress", "ps", "query", "read", "ready", "show", "state"),
    *("checks", "qstat", "squeue", "status", "view", "watch"),
}
_ACTING = {"deploy", "install", "launch", "restart", "retry", "scale", "start", "trigger", "upgrade"}
_SHELLS = {"bash", "cmd", "command", "exec", "sh", "shell", "terminal", "zsh"}
_ONLY_SLEEPS = re.compile(r"\s*+sleep ++[\d.]++[smh]?\s*+(?:(?:;|&&)\s*+echo [^;&|$`]*+)?")
_SLEEPS_FIRST = re.compile(r"\A\s*+sleep ++[\d.]++[smh]?\s*+(?:;|&&)")
_FETCHES = re.compile(rf"{_START}(?:curl|wget)\s")
_SENDS = re.compile(r"\s(?:-X ?(?!GET)|-[dFT]\s|--(?:data|form|json|post|upload|request (?!GET)))")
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
    if (line := _any_shell_line(tool, arguments)) is not None:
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


def writes_a_file(tool: str, arguments: Mapping[str, Any]) -> bool:
    """Whether the call puts given text in a file. Unlike a key press or an append, repeating it achieves nothing."""
    given = [name for name, value in arguments.items() if value is not None]
    names_a_file = any(_words(name) & {"file", "filename", "filepath", "path"} for name in given)
    words = _words(tool) | _words(f"{arguments.get('command', '')} {arguments.get('mode', '')}")
    adds = words & {"add", "append", "insert"} or arguments.get("append") or arguments.get("mode") == "a"
    return names_a_file and not adds and not _WHOLE_CONTENT.isdisjoint(given)


def pause_of(tool: str, arguments: Mapping[str, Any]) -> Literal["only", "then_looks"] | None:
    """Whether the call lets time pass. `pause_campaign` and `get_wait_time` do not."""
    if (line := _any_shell_line(tool, arguments)) is not None:
        if _ONLY_SLEEPS.fullmatch(line):
            return "only"
        return "then_looks" if _WAITS.search(line) else None
    name = tool.rpartition("__")[2]  # Without an MCP server's name.
    words = _words(name) | _words(str(arguments.get("action", "")))
    if _words(name) & _PAUSING and _words(name) <= _PAUSING | _OF_TIME:
        names_a_target = any(key.lower().endswith(("id", "name", "selector", "text")) for key in arguments)
        return "then_looks" if names_a_target else "only"
    waits_for_something = words & {"await", "sleep", "wait"} and words.isdisjoint(_CHANGING | _LOOKING)
    return "then_looks" if waits_for_something else None


def is_a_check(tool: str, arguments: Mapping[str, Any]) -> bool:
    """Whether the call asks how something stands. A call that starts something may answer "pending" too."""
    line = _any_shell_line(tool, arguments)
    if line is None:
        words = _words(tool) | _words(str(arguments.get("action", "")))
        starts_something = words & _ACTING and words.isdisjoint((*_LOOKING, "check", "status"))
        return what_it_does(tool, arguments) != "changes" and bool(words & _CHECKING) and not starts_something
    line = _SLEEPS_FIRST.sub("", line)
    if does := what_it_does(tool, {"command": line}):
        return does != "changes"
    if _FETCHES.search(line):
        return not _SENDS.search(line)
    # Every kubectl line has that word, and "deploy" is also what `kubectl get` calls a deployment.
    words = set(re.findall(r"[a-z]+", line)) - {"kubectl", "pods"}
    return bool(words & _CHECKING) and words.isdisjoint(_CHANGING | _ACTING - {"deploy"})


def _any_shell_line(tool: str, arguments: Mapping[str, Any]) -> str | None:
    """Also finds the line of a tool that is named as a shell, but has a name of its own for the argument."""
    line = shell_line(arguments)
    if line is None and _words(tool) & _SHELLS and _words(tool) <= _SHELLS | {"execute", "my", "run", "tool"}:
        first = next((value for value in arguments.values() if isinstance(value, str | list)), None)
        return shell_line({"command": first})
    return line


def _words(name: str) -> set[str]:
    return {part.lower() for part in _NAME_PARTS.findall(name[:200])}
