"""Keeps the JSON that a typed value is made from, which is called its *source*.

pydantic cannot always read what it dumps. Aliases differ, secrets are masked, unset fields become set, and validators
run twice. So a value is always made from its source, and its dump is only for people and for comparing. When something
changes the dump, such as a normaliser or a reviewer, these functions make the same change to the source.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

Read = Callable[[Any], Any]  # Validates a source, and gives the dump of its value.


def reading_as(wanted: Any, source: Any, read: Read) -> Any:
    """Gives `source`, changed as little as possible so that it reads as `wanted`, or unchanged if nothing does.

    This keeps a value as it was first shown, although a default or a validator may depend on chance or on the time.
    """
    now = read(source)
    if now == wanted:
        return source
    return _first_that_reads_as(wanted, [_with_changes(source, now, wanted), wanted], read, otherwise=source)


def changed(source: Any, before: Any, after: Any, read: Read) -> Any:
    """Gives the source for a dump that has been changed from `before` to `after`."""
    if before == after:
        return source
    closest = _with_changes(source, before, after)
    return _first_that_reads_as(after, [closest, after], read, otherwise=closest)


def of_edit(edit: Any, shown: Any, source: Any, read: Read) -> Any:
    """Gives the source for a reviewer's edit. What is left as it was shown stays as the model sent it.

    The edit may be a changed copy of all that was shown, whose defaults must then stay unset. Or it may be new JSON.
    """
    as_new_json = _with_untouched_values(edit, shown, source)
    return _first_that_reads_as(edit, [_with_changes(source, shown, edit)], read, otherwise=as_new_json)


def _with_untouched_values(edit: Any, shown: Any, source: Any) -> Any:
    if edit == shown:
        return source
    if not all(isinstance(each, dict) for each in (edit, shown, source)):
        return edit
    return {
        name: _with_untouched_values(value, shown[name], source[name]) if name in shown and name in source else value
        for name, value in edit.items()
    }


def _first_that_reads_as(wanted: Any, candidates: list[Any], read: Read, otherwise: Any) -> Any:
    for candidate in candidates:
        with suppress(Exception):  # A candidate is only a guess, which a validator may refuse in any way.
            if read(candidate) == wanted:
                return candidate
    return otherwise


def _with_changes(source: Any, before: Any, after: Any) -> Any:
    if before == after:
        return source
    if all(isinstance(each, list) for each in (source, before, after)) and len(source) == len(before):
        return _with_changed_items(source, before, after)
    if not all(isinstance(each, dict) for each in (source, before, after)):
        return after
    result = {name: value for name, value in source.items() if name in after or name not in before}
    for name, value in after.items():
        if name in source and name in before:
            result[name] = _with_changes(source[name], before[name], value)
        elif name not in before or before[name] != value:
            result[name] = value
    return result


def _with_changed_items(source: list[Any], before: list[Any], after: list[Any]) -> list[Any]:
    """An item that has only moved keeps its source. A new one is taken for a change to the old one in its place."""
    places = {json.dumps(item, sort_keys=True): place for place, item in enumerate(before)}
    items = []
    for place, item in enumerate(after):
        came_from = places.get(json.dumps(item, sort_keys=True))
        if place < len(before) and (item == before[place] or (came_from is None and len(before) == len(after))):
            came_from = place
        items.append(item if came_from is None else _with_changes(source[came_from], before[came_from], item))
    return items
