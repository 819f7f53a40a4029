"""Puts a JSON schema into a form that providers take. Calls and answers are still validated against the original."""

import re
from collections.abc import Callable, Mapping
from typing import Any

MAX_TOOLS = 128

Schema = dict[str, Any]
_UNIONS = ("oneOf", "anyOf", "allOf")
_ONE = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")
_BY_NAME = ("properties", "$defs", "definitions")
_BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"),
    *("minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties", "default", "discriminator"),
)
_TYPES = {name: name for name in ("object", "array", "string", "integer", "number", "boolean", "null")}
_TYPES |= {"dict": "object", "list": "array", "str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


class _NotStrict(Exception):
    pass


def referred(reference: object, root: Mapping[str, Any]) -> Any:
    """Gives the part of `root` that a local `$ref` points to, or None if it leads nowhere."""
    found: Any = root if str(reference).startswith("#") else None
    for part in str(reference).split("/")[1:]:
        found = found.get(part) if isinstance(found, Mapping) else None
    return found


def for_a_tool(schema: Schema) -> Schema:
    """Gives a schema as providers take it for a tool: one object with properties, and no union, at the root."""
    properties, required = _flattened(schema, schema, 0)
    rest = {k: v for k, v in schema.items() if k not in (*_UNIONS, "$ref", "enum", "const", "not", "required")}
    flat = {**rest, "type": "object", "properties": properties} | ({"required": required} if required else {})
    return _everywhere(flat, lambda node: _repaired(node, flat))


def strict(schema: Schema, every_property_required: bool, recursion: bool) -> Schema | None:
    """Gives the narrow form of a schema that a provider can enforce, or None if the schema has no such form."""

    def narrowed(node: Schema) -> Schema:
        if "prefixItems" in node or not {"type", "$ref", "anyOf", "oneOf", "enum", "const"} & set(node):
            raise _NotStrict
        node = {"anyOf" if k == "oneOf" else k: v for k, v in node.items() if k not in _BOUNDS}
        if node.get("format") not in _FORMATS:
            node.pop("format", None)
        if node.get("type") != "object":
            return {"$ref": node["$ref"]} if "$ref" in node else node
        if "properties" not in node or node.get("additionalProperties"):
            raise _NotStrict
        required = list(node["properties"]) if every_property_required else node.get("required", [])
        return {**node, "additionalProperties": False, "required": required}

    root = (
        {**(referred(schema["$ref"], schema) or {}), "$defs": schema.get("$defs", {})} if "$ref" in schema else schema
    )
    if root.get("type") != "object" or not (recursion or _is_finite(root)):
        return None
    try:
        return _everywhere(root, narrowed)
    except _NotStrict:
        return None


def with_items(schema: Schema) -> Schema:
    """Gives `items` to each array that has none, as a tuple's schema has not. Its `prefixItems` stay.

    `_repaired` adds `items` too, but for every provider, and only to the schemas that pass through `for_a_tool`. This
    is applied to every tool, and only for OpenAI. Other servers must get a tuple as it is, since their grammars follow
    it. This also looks inside `prefixItems`.
    """

    def completed(node: Schema) -> Schema:
        if node.get("type") != "array" or "items" in node:
            return node
        members = [with_items(each) if isinstance(each, dict) else each for each in node.get("prefixItems", ())]
        return node | {"items": {}} | ({"prefixItems": members} if members else {})

    return _everywhere(schema, completed)


def _is_finite(schema: Schema) -> bool:
    """Says whether the schema's definitions are free of recursion."""
    uses = {name: set(re.findall(r"#/\$defs/([^'\"]+)", str(each))) for name, each in schema.get("$defs", {}).items()}
    while leaves := {name for name, used in uses.items() if not used & set(uses)}:
        uses = {name: used for name, used in uses.items() if name not in leaves}
    return not uses


def _flattened(schema: Any, root: Schema, depth: int) -> tuple[Schema, list[str]]:
    """Gives the properties and the required names of a schema, with those of its unions and references merged in."""
    if not isinstance(schema, dict) or depth > 8:
        return {}, []
    properties = dict(own) if isinstance(own := schema.get("properties"), dict) else {}
    required = [str(name) for name in named] if isinstance(named := schema.get("required"), list) else []
    groups = {union: members for union in _UNIONS if isinstance(members := schema.get(union), list) and members}
    groups |= {"$ref": [referred(schema["$ref"], root)]} if "$ref" in schema else {}
    for union, members in groups.items():
        parts = [_flattened(member, root, depth + 1) for member in members]
        for name, described in (pair for theirs, _ in parts for pair in theirs.items()):
            if properties.setdefault(name, described) != described:
                properties[name] = {"anyOf": [properties[name], described]}
        needed_by = all if union in ("oneOf", "anyOf") else any
        required += [name for name in properties if needed_by(name in theirs for _, theirs in parts)]
    return properties, [name for name in dict.fromkeys(required) if name in properties]


def _repaired(node: Schema, root: Schema) -> Schema:
    """Repairs or removes what providers refuse in one node of a schema, such as a dangling `$ref`."""
    node = {key: value for key, value in node.items() if not (key == "required" and not isinstance(value, list))}
    if "$ref" in node and referred(node["$ref"], root) is None:
        del node["$ref"]
    if "type" in node:
        written = node.pop("type")
        types = [_TYPES.get(str(each).lower()) for each in (written if isinstance(written, list) else [written])]
        node |= {"type": types if isinstance(written, list) else types[0]} if types and all(types) else {}
    if isinstance(properties := node.get("properties"), dict):
        node["properties"] = {name: each if isinstance(each, dict) else {} for name, each in properties.items()}
    if node.get("type") == "array" and not isinstance(node.get("items"), dict):
        node["items"] = {}
    if isinstance(pattern := node.get("pattern"), str) and not _is_portable(pattern):
        del node["pattern"]
        node["description"] = f"{node.get('description', '')} It must match {pattern}".strip()
    return node


def _is_portable(pattern: str) -> bool:
    """Says whether a pattern compiles and has no lookaround, which providers' engines lack."""
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError):
        return False
    return not re.search(r"\(\?<?[=!]", pattern)


def _everywhere(node: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """Applies `change` to a copy of each node of a schema, from the root down."""

    def inner(value: Any) -> Any:
        return _everywhere(value, change) if isinstance(value, dict) else value

    node = change(dict(node))
    for key, value in node.items():
        if key in _ONE:
            node[key] = inner(value)
        elif key in _BY_NAME and isinstance(value, dict):
            node[key] = {name: inner(each) for name, each in value.items()}
        elif key in _UNIONS and isinstance(value, list):
            node[key] = [inner(each) for each in value]
    return node
