"""Looks into a tool's code for what headway cannot honour, so that it is refused on loading and not in mid-turn."""

import dis
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any


def mentions(function: Callable[..., Any] | None, target: object) -> bool:
    """Says whether the function's own body names `target`. It does not look into the functions that the body calls."""
    function = function and inspect.unwrap(getattr(function, "__func__", function))
    if not inspect.isfunction(function):
        return False
    variables = inspect.getclosurevars(function)
    values = [*variables.globals.values(), *variables.nonlocals.values()]
    modules = [value for value in values if isinstance(value, ModuleType)]
    values += [vars(module).get(name) for module in modules for name in function.__code__.co_names]
    return any(value is target for value in values)


def ignores_first_parameter(function: Callable[..., Any]) -> bool:
    """Says whether the function certainly never uses its first parameter."""
    first = next(iter(inspect.signature(function).parameters), None)
    function = getattr(function, "__func__", function)
    if not inspect.isfunction(function) or hasattr(function, "__wrapped__"):
        return False
    used = (
        instruction.argval for instruction in dis.get_instructions(function) if instruction.opcode not in dis.hasconst
    )
    return not any(first in (names if isinstance(names, tuple) else [names]) for names in used)
