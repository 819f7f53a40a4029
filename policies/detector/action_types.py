"""Names the kind of action that a call takes, so that five failed pushes count together."""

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
_START = r"(?:^|[;&|(\n]|sh -l?c ['\"])[ \t]*+(?:(?:\w++=\S*+|sudo|env|time|nohup|timeout \S++) ++){0,8}(?:[\w./-]*/)?"
_PATTERNS = {action: re.compile(rf"{_START}(?:{programs})(?:\s|$)") for action, programs in _PROGRAMS.items()}
_WAITS = re.compile(rf"{_START}sleep +\d")
_READ_CHARS = 2000


def shell_line(arguments: Mapping[str, Any]) -> str | None:
    match arguments.get("command"):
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


def shell_use(arguments: Mapping[str, Any]) -> Literal["runs", "waits"] | None:
    """A line that sleeps, or an empty one, is how a shell tool waits for something."""
    if (line := shell_line(arguments)) is None:
        return None
    return "waits" if not line.strip() or _WAITS.search(line) else "runs"
