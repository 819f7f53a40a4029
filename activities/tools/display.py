"""Shows validated arguments as JSON, spelled as the model must spell them, so that a reviewer can edit them.

pydantic's own dump will not do. It uses the names for output, masks secrets and leaves out excluded fields, so a
reviewer would approve values unseen, and different calls would look alike to the loop detector.
"""

from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

Places = dict[str, list[str | int]]  # For each field, the keys that lead to its value in the model's JSON.

_UNDUMPED = object()


class Display:
    def __init__(self, model: type[BaseModel]) -> None:
        self._classes: dict[type, Places] = {}
        self._typed_dicts: list[Places] = []
        self._learn(model.__pydantic_core_schema__, model, {})

    def of(self, arguments: BaseModel, workspace: Path | None = None) -> dict[str, Any]:
        """Gives each of the model's fields by name. With a `workspace`, paths are resolved against it."""
        dumped = arguments.model_dump(by_alias=False, round_trip=True, warnings=False)
        return {name: self._json(value, dumped.get(name, _UNDUMPED), workspace) for name, value in arguments}

    def _json(self, value: Any, dumped: Any, workspace: Path | None) -> Any:
        """The structure comes from `value`. A type that is unknown here is shown as pydantic has `dumped` it."""
        if isinstance(value, Secret | SecretStr | SecretBytes):
            return self._json(value.get_secret_value(), _UNDUMPED, workspace)
        if isinstance(value, RootModel):
            return self._json(value.root, dumped, workspace)
        if isinstance(value, PurePath):
            return str((workspace / value).resolve() if workspace else value)
        if type(value) in (str, int, float, bool):
            return value
        if isinstance(value, set | frozenset):  # Sorted, so that equal arguments get the same signature.
            return [self._json(inner, _UNDUMPED, workspace) for inner in sorted(value, key=repr)]
        is_dumped_as_text = isinstance(dumped, str)  # As `pydantic.Json` is.
        if isinstance(value, list | tuple) and not is_dumped_as_text:
            parts = (
                dumped if isinstance(dumped, list | tuple) and len(dumped) == len(value) else [_UNDUMPED] * len(value)
            )
            return [self._json(inner, part, workspace) for inner, part in zip(value, parts, strict=True)]
        if (isinstance(value, dict) or type(value) in self._classes) and not is_dumped_as_text:
            return self._object(value, dumped if isinstance(dumped, dict) else {}, workspace)
        return to_jsonable_python(value if dumped is _UNDUMPED else dumped, fallback=_described)

    def _object(self, value: Any, dumped: Mapping[Any, Any], workspace: Path | None) -> Any:
        if isinstance(value, dict):
            # A TypedDict's value is a plain dict, so only its keys tell which one it is.
            places = next((each for each in self._typed_dicts if value.keys() <= each.keys()), {})
            fields = value
        else:
            places = self._classes[type(value)]
            fields = {name: getattr(value, name) for name in places if hasattr(value, name)}
            fields |= getattr(value, "model_extra", None) or {}
        shown: dict[Any, Any] = {}
        for name, inner in fields.items():
            _put(shown, places.get(name, [name]), self._json(inner, dumped.get(name, _UNDUMPED), workspace))
        return to_jsonable_python(shown)

    def _learn(self, node: Any, owner: type, config: Mapping[str, Any]) -> None:
        """Reads the aliases from pydantic's schema, which has them resolved for models, dataclasses and TypedDicts."""
        if isinstance(node, list | tuple):
            for inner in node:
                self._learn(inner, owner, config)
        if not isinstance(node, dict):
            return
        kind = node.get("type")
        if kind in ("model", "dataclass", "typed-dict"):
            owner = node.get("cls", owner)
            config = node.get("config", {})
        if kind == "dataclass-args":
            self._classes[owner] = _places(
                {each["name"]: each for each in node["fields"] if each.get("init", True)}, config
            )
        elif kind == "model-fields":
            self._classes[owner] = _places(node["fields"], config)
        elif kind == "typed-dict":
            self._typed_dicts.append(_places(node["fields"], config))
        self._learn(list(node.values()), owner, config)


def _places(fields: Mapping[str, Mapping[str, Any]], config: Mapping[str, Any]) -> Places:
    places: Places = {}
    for name, field in fields.items():
        alias = field.get("validation_alias", name) if config.get("validate_by_alias", True) else name
        if isinstance(alias, str):
            places[name] = [alias]
        elif isinstance(alias[0], list):  # Of several choices, a JSON schema names the first that is a plain key.
            places[name] = next((path for path in alias if len(path) == 1), alias[0])
        else:
            places[name] = alias
    return places


def _put(container: Any, path: list[Any], value: Any) -> None:
    key, *rest = path
    if isinstance(container, list):
        container += [None] * ((key + 1 if key >= 0 else -key) - len(container))
    if not rest:
        container[key] = value
        return
    inner = container[key] if isinstance(container, list) else container.get(key)
    kind = list if isinstance(rest[0], int) else dict
    container[key] = inner if isinstance(inner, kind) else kind()
    _put(container[key], rest, value)


def _described(value: object) -> object:
    """Python's default text for an object has only its address, which says nothing and differs each time."""
    has_own_text = type(value).__str__ is not object.__str__ or type(value).__repr__ is not object.__repr__
    return str(value) if has_own_text else getattr(value, "__dict__", type(value).__name__)
