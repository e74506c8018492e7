"""Validate a config node against the signature of its `_target_` and instantiate it."""

import collections.abc
import dataclasses
import difflib
import inspect
import math
import reprlib
import types
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate

from persid.core.errors import PersidError

_TYPE_DESCRIPTIONS: dict[Any, str] = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a string",
    Path: "a path",
    types.NoneType: "null",
}
_UNION_TYPES = (typing.Union, types.UnionType)
_SEQUENCE_TYPES = (list, tuple, collections.abc.Sequence)


class UnknownSettingError(PersidError):
    """A config key that is not a parameter of its node."""

    def __init__(self, key: str, name: str, known_names: Iterable[str]) -> None:
        """Describe the dotted `key`, whose component `name` is not one of `known_names`."""
        super().__init__(f"unknown setting {key}; {suggest_choice(name, known_names)}")


def suggest_choice(name: str, choices: Iterable[str]) -> str:
    """Return a hint with the choice that is closest to `name`, or with all `choices`."""
    choices = sorted(choice for choice in choices if not choice.startswith("_"))
    if matches := difflib.get_close_matches(name, choices, n=1):
        return f"did you mean {matches[0]}?"
    return f"choose from {', '.join(choices)}" if choices else "its parent has no settings"


def has_target(node: object) -> bool:
    """Return whether `node` is a config node that names a class."""
    return isinstance(node, Mapping) and "_target_" in node


def import_target(node: Mapping[str, Any]) -> Any:
    """Import and return the `_target_` of `node`."""
    try:
        return get_object(node["_target_"])
    except ImportError as error:
        raise PersidError(
            f"cannot import {node['_target_']}: {error.__cause__ or error}. "
            "If your own file defines it, add plugin=FILE"
        ) from error


def list_parameters(node: Mapping[str, Any]) -> list[str]:
    """Return the keys that `node` accepts, including parameters that its YAML file omits."""
    if not has_target(node):
        return list(node)
    parameters = inspect.signature(import_target(node)).parameters.values()
    names = [
        parameter.name
        for parameter in parameters
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    ]
    is_variadic = len(names) < len(parameters)
    return names + list(node) if is_variadic else names


def instantiate_node(node: Mapping[str, Any], key: str, **arguments: Any) -> Any:
    """Validate and instantiate `node`.

    Args:
        node: Config node with a `_target_`.
        key: Dotted config key of `node`, for error messages.
        **arguments: Already instantiated constructor arguments.
    """
    if not has_target(node):
        raise PersidError(f"{key} must have a _target_ that names its class")
    validate_node(node, key)
    # Strings and `arguments` bypass Hydra, which would interpolate `${` in a path and convert
    # dataclass instances back into config nodes.
    string_arguments = {
        name: value
        for name, value in node.items()
        if isinstance(value, str) and not name.startswith("_")
    }
    other_arguments = {name: value for name, value in node.items() if name not in string_arguments}
    try:
        return instantiate(other_arguments, _convert_="all", _partial_=True)(
            **string_arguments, **arguments
        )
    except (InstantiationException, PersidError, TypeError, ValueError) as error:
        cause = error.__cause__ if isinstance(error, InstantiationException) else None
        raise PersidError(f"{key}: {cause or error}") from error


def validate_node(node: Mapping[str, Any], key: str) -> None:
    """Raise `PersidError` if `node` or a nested node has an unknown key or a mistyped value."""
    parameters = list_parameters(node)
    target = import_target(node) if has_target(node) else None
    try:
        hints = typing.get_type_hints(target) if dataclasses.is_dataclass(target) else {}
    except NameError:  # An annotation uses a name that is imported only under TYPE_CHECKING.
        hints = {}
    for name, value in node.items():
        if str(name).startswith("_"):
            continue
        if name not in parameters:
            raise UnknownSettingError(f"{key}.{name}", name, parameters)
        validate_type(f"{key}.{name}", value, hints.get(name, Any))
        if isinstance(value, Mapping) and node.get("_recursive_", True):
            validate_node(value, f"{key}.{name}")


def validate_type(key: str, value: object, hint: Any) -> None:
    """Raise `PersidError` if the config `value` at `key` does not match the type `hint`."""
    if not _matches_type(value, hint):
        raise PersidError(f"{key} must be {_describe_type(hint)}, got {reprlib.repr(value)}")


def _matches_type(value: Any, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in _UNION_TYPES:
        return any(_matches_type(value, argument) for argument in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin in _SEQUENCE_TYPES:
        if not isinstance(value, list):
            return False
        if origin is tuple and arguments and arguments[-1] is not ...:
            return len(value) == len(arguments) and all(
                map(_matches_type, value, arguments, strict=True)
            )
        return all(_matches_type(element, arguments[0] if arguments else Any) for element in value)
    if hint is float:
        return type(value) is int or (type(value) is float and math.isfinite(value))
    if hint in _TYPE_DESCRIPTIONS:
        return type(value) is (str if hint is Path else hint)
    return isinstance(value, Mapping) or not dataclasses.is_dataclass(hint)


def _describe_type(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in _UNION_TYPES:
        return " or ".join(dict.fromkeys(map(_describe_type, arguments)))
    if origin is typing.Literal:
        return f"one of {', '.join(map(str, arguments))}"
    if origin in _SEQUENCE_TYPES:
        length = f" of {len(arguments)}" if origin is tuple and ... not in arguments else ""
        item_type = f", each {_describe_type(arguments[0])}" if arguments else ""
        return f"a list{length} in brackets{item_type}"
    return _TYPE_DESCRIPTIONS.get(hint, "a config node (override its keys individually)")
