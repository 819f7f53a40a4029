"""Repairs a careless call where it has only one reading. Whatever has two goes back to the model."""

import ast
import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from headway.policies.models import schemas

_MAX_LITERAL_CHARS = 100_000
_MAX_DEPTH = 32
_WRAPPERS = ("arguments", "parameters", "args", "input", "properties")
_STRING_OR_SLIP = re.compile(r'("(?>(?:[^"\\]++|\\.)*)"?)|,(?=\s*+[}\]])')
_TYPES: dict[type, set[str]] = {
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}


def tool_name(written: str, known: Collection[str]) -> str:
    """Gives the known tool that a misspelt name plainly means, or else the name as it was written."""

    def bare(name: str) -> str:
        return name.strip().lower().replace("-", "_")

    if written in known:
        return written
    meant = bare(re.sub(r"^(functions?|tools?|default_api)[.:/]|<\|.*", "", written))
    alike = [name for name in known if bare(name) == meant]
    return alike[0] if len(alike) == 1 else written


def almost_json(text: str) -> Any:
    """Reads JSON that has a trailing comma, a raw line break, a code fence or Python's quotes.

    Gives None for anything else. JSON that was cut off is never completed.
    """
    text = text.strip().removeprefix("```json").strip("`").strip()
    if len(text) > _MAX_LITERAL_CHARS or not text.startswith(("{", "[")):
        return None
    for read in (_lenient_json, _literal):
        try:
            return json.loads(json.dumps(read(text), allow_nan=False))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):  # This reading does not fit.
            continue
    return None


def _lenient_json(text: str) -> Any:
    return json.loads(_STRING_OR_SLIP.sub(lambda found: found[1] or "", text), strict=False)


def _literal(text: str) -> Any:
    if "\\" in text:  # Python and JSON read escapes differently, so there would be two readings.
        raise ValueError
    return ast.literal_eval(text)


def arguments(written: dict[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    """Unwraps arguments that are nested under a key such as "arguments", and converts values of the wrong type."""
    name, inner = next(iter(written.items())) if len(written) == 1 else ("", None)
    if name in _WRAPPERS and name not in _field(schema, "properties", dict):
        inner = almost_json(inner) if isinstance(inner, str) else inner
        written = inner if isinstance(inner, dict) else written
    repaired: dict[str, Any] = _fitted(written, schema, schema, 0)
    return repaired


def _fitted(value: Any, schema: Any, root: Mapping[str, Any], depth: int) -> Any:
    options = _options(schema, root, depth)
    if not options or any("type" not in option for option in options):
        return value
    if not _taking(value, options):
        value = _converted(value, options)
    if len(taking := _taking(value, options)) != 1:
        return value
    if isinstance(value, list):
        return [_fitted(inner, taking[0].get("items"), root, depth + 1) for inner in value]
    if isinstance(value, dict):
        properties = _field(taking[0], "properties", dict)
        required = _field(taking[0], "required", list)
        return {
            name: _fitted(inner, properties.get(name), root, depth + 1)
            for name, inner in value.items()
            if not (inner is None and name not in required and _refuses_null(properties.get(name), root, depth))
        }
    return value


def _field(schema: Mapping[str, Any], name: str, kind: type) -> Any:
    """An MCP server's schema may hold anything, such as the old `"required": true`."""
    return value if isinstance(value := schema.get(name), kind) else kind()


def _converted(value: Any, options: list[Mapping[str, Any]]) -> Any:
    other: Any = None
    if isinstance(value, str):
        text = value.strip()
        if re.fullmatch(r"true|false|-?(0|[1-9]\d{0,17})(\.\d{1,17})?", text):
            other = json.loads(text)
        other = almost_json(text) if other is None else other
    elif type(value) is int:  # Not a fraction: 1.10 and 1.1 are two texts.
        other = str(value)
    return other if other is not None and _taking(other, options) else value


def _refuses_null(schema: Any, root: Mapping[str, Any], depth: int) -> bool:
    options = _options(schema, root, depth)
    return bool(options) and all("type" in option for option in options) and not _taking(None, options)


def _taking(value: Any, options: list[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    def types(option: Mapping[str, Any]) -> set[str]:
        return set(map(str, named)) if isinstance(named := option["type"], list) else {str(named)}

    return [option for option in options if types(option) & _TYPES.get(type(value), set())]


def _options(schema: Any, root: Mapping[str, Any], depth: int) -> list[Mapping[str, Any]]:
    if not isinstance(schema, Mapping) or depth > _MAX_DEPTH:
        return [{}]
    if "$ref" in schema:
        return _options(schemas.referred(schema["$ref"], root), root, depth + 4)
    if "type" not in schema and isinstance(union := schema.get("anyOf") or schema.get("oneOf"), list):
        return [option for member in union for option in _options(member, root, depth + 4)]
    return [schema]
