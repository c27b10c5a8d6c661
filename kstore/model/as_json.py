"""Turns kstore's typed values into the JSON that the command line prints."""

from collections.abc import Iterable, Mapping
from enum import Enum
from functools import cache
from os import PathLike, fspath

from kstore.model.json_values import Json


def as_json(value: object) -> Json:
    """Field names become camelCase. A type with a `__json__` method decides for itself."""
    if isinstance(value, Enum):
        return value.value
    if value is None or isinstance(value, str | int | float):
        return value
    if hasattr(value, "__json__"):
        return value.__json__()
    if hasattr(value, "__attrs_attrs__") or hasattr(value, "_fields"):
        return fields_as_json(value)
    if isinstance(value, Mapping):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return [as_json(item) for item in value]
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def fields_as_json(value: object) -> dict[str, Json]:
    value_type: type = type(value)
    return {member: as_json(getattr(value, field)) for field, member in _members(value_type)}


def member_names(value_type: type) -> list[str]:
    return [member for _, member in _members(value_type)]


@cache
def _members(value_type: type) -> list[tuple[str, str]]:
    declared = getattr(value_type, "__attrs_attrs__", ())
    names = getattr(value_type, "_fields", None) or [field.name for field in declared]
    return [(name, _camel_case(name)) for name in names]


def _camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)
