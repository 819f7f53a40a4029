"""An editor shows a docstring for everything public."""

import inspect

import pytest

import headway
import headway.testing
import headway.types

_METHOD_KINDS = (property, classmethod, staticmethod)


def public_objects(module):
    """Yields each exported function and class, and each public method that headway's own classes give a class."""
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isfunction(value) or inspect.isclass(value):
            yield name, value
        if inspect.isclass(value):
            yield from ((f"{name}.{member}", method) for member, method in public_methods(value))


def public_methods(cls):
    own_classes = [base for base in cls.__mro__ if base.__module__.startswith("headway.")]
    members = {name: member for base in reversed(own_classes) for name, member in vars(base).items()}
    for name, member in members.items():
        if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, _METHOD_KINDS)):
            yield name, member


def has_docstring(value):
    """An inherited docstring does not count, and nor does the signature that a dataclass gets in place of one."""
    text = (value.__doc__ or "").strip()
    return bool(text) and not (inspect.isclass(value) and text.startswith(f"{value.__name__}("))


@pytest.mark.parametrize("module", [headway, headway.testing, headway.types], ids=lambda module: module.__name__)
def test_every_public_function_class_and_method_has_a_docstring(module):
    assert [name for name, value in public_objects(module) if not has_docstring(value)] == []
