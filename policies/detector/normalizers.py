"""Normalisers for tools, which give one spelling to arguments that mean the same."""

import posixpath
from typing import Any


def normalize_pytest_ids(arguments: dict[str, Any]) -> dict[str, Any]:
    """Give one spelling to pytest node ids, so that two runs of one test count as the same call.

    Use it as `@headway.tool(normalize=headway.normalize_pytest_ids)`.

    Args:
        arguments: A call's arguments. Every text, alone or in a list, that names a `.py` file is rewritten.

    Returns:
        A copy in which, for example, `./tests//a.py::T::()::b` has become `tests/a.py::T::b`.
    """
    return {name: _normalized(value) for name, value in arguments.items()}


def _normalized(value: Any) -> Any:
    if isinstance(value, list):
        return [_normalized(inner) for inner in value]
    if not isinstance(value, str):
        return value
    node, bracket, parameters = value.strip().partition("[")
    path, *names = (part.strip() for part in node.split("::"))
    if not path.endswith(".py") or " " in path:
        return value
    names = [name for name in names if name not in ("", "()")]
    return "::".join([posixpath.normpath(path.replace("\\", "/")), *names]) + bracket + parameters
