"""Takes JSON in and out: parses it strictly, and turns Python's and kstore's values into it."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import Enum
from functools import cache
from os import PathLike, fspath
from typing import Any

import jiter

from kstore.core.model.errors import FaultyValueError, FieldPath, abridge
from kstore.core.model.json_places import path_at
from kstore.core.model.limits import MAX_NESTING
from kstore.core.model.times import spell_instant

Json = Any
JsonObject = dict[str, Any]

TOO_DEEP = f"nested more than {MAX_NESTING} levels deep"
LONE_SURROGATE = "text holds a lone surrogate, which is not Unicode"

_PLAIN_TYPES = frozenset((type(None), bool, int, float, str))
_CONTAINERS = (dict, list, tuple, Mapping)
"""Asking about an abstract class is slow, so the usual ones come first."""
_PLACE = r"(?s)(.*) at line (\d+) column (\d+)"


def parse_json(data: bytes, *, allow_nan: bool = False, share_text: bool = False) -> Json:
    """Parses one document, refusing duplicate keys, lone surrogates, NaN and infinity.

    With `share_text`, equal strings are one object, which saves memory in a large document.
    """
    try:
        return jiter.from_json(
            data,
            allow_inf_nan=allow_nan,
            catch_duplicate_keys=True,
            cache_mode="all" if share_text else "keys",
        )
    except ValueError as error:
        raise _syntax_fault(data, str(error)) from None


def _syntax_fault(data: bytes, report: str) -> FaultyValueError:
    match = re.fullmatch(_PLACE, report)
    if match is None:
        return FaultyValueError.of((), f"not valid JSON: {abridge(report)}")
    cause, line, column = match[1], int(match[2]), int(match[3])
    if "recursion limit" in cause:
        return FaultyValueError.of((), TOO_DEEP, line)
    offset = len(data) - len(data.split(b"\n", line - 1)[-1]) + max(column - 1, 0)
    path = path_at(data[:offset].decode(errors="replace"))
    if "duplicate key" in cause:
        message = abridge(cause[cause.index("duplicate key") :])
    elif "hex escape" in cause:
        message = LONE_SURROGATE
    elif "unicode code point" in cause:
        message = "not UTF-8 text; save the file as UTF-8"
    elif re.search(rb"NaN|Infinity", data[max(offset - 1, 0) : offset + 9]):
        message = "NaN and infinity are not JSON numbers"
    elif cause.startswith("EOF"):
        message = "not valid JSON: it ends too early, as if cut off"
    else:
        message = f"not valid JSON: {cause} (column {column})"
    return FaultyValueError.of(path, message, line)


def plain_json(value: object, path: FieldPath = ()) -> Json:
    """Copies a value into JSON's own types, and refuses what JSON cannot hold exactly."""
    if type(value) in _PLAIN_TYPES and (type(value) is not str or value.isascii()):
        return value
    if isinstance(value, str):
        return _plain_text(value, path)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value)
    if not isinstance(value, _CONTAINERS):
        return plain_json(_equivalent(value, path), path)
    if len(path) >= MAX_NESTING:
        raise FaultyValueError.of(path[:3], TOO_DEEP)
    if isinstance(value, (dict, Mapping)):
        return {_plain_text(k, path): plain_json(v, (*path, k)) for k, v in value.items()}
    return [plain_json(item, (*path, position)) for position, item in enumerate(value)]


def _equivalent(value: Any, path: FieldPath) -> object:
    """Gives a `datetime` as an instant, and NumPy's numbers and arrays as Python's."""
    if isinstance(value, datetime):
        return spell_instant(value)
    # NumPy gives a time or a duration as a bare count of its own unit, which would mislead.
    is_numeric = getattr(getattr(value, "dtype", None), "kind", "b") in "biufU"
    if hasattr(value, "dtype") and hasattr(value, "tolist") and is_numeric:
        plain = value.tolist()
        if type(plain) is not type(value):
            return plain
    raise FaultyValueError.of(path, f"a {type(value).__name__} is not a JSON value")


def _plain_text(text: object, path: FieldPath) -> str:
    if not isinstance(text, str):
        raise FaultyValueError.of(path, f"the key {abridge(repr(text))} is not text")
    try:
        return text.encode().decode()
    except UnicodeEncodeError:
        raise FaultyValueError.of(path, LONE_SURROGATE) from None


def as_json(value: object) -> Json:
    """Turns a value that kstore has returned into the JSON that `--json` prints for it.

    Field names become camelCase. A type with a `__json__` method decides for itself.
    """
    if type(value) in _PLAIN_TYPES:
        return value
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str | int | float):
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
    """Gives the fields of an attrs class or a named tuple, ignoring its `__json__`."""
    value_type: type = type(value)
    return {member: as_json(getattr(value, field)) for field, member in members_of(value_type)}


def member_names(value_type: type) -> list[str]:
    return [member for _, member in members_of(value_type)]


@cache
def members_of(value_type: type) -> list[tuple[str, str]]:
    """Pairs each field of an attrs class or a named tuple with its name in JSON."""
    declared = getattr(value_type, "__attrs_attrs__", ())
    names = getattr(value_type, "_fields", None) or [field.name for field in declared]
    return [(name, _camel_case(name)) for name in names]


def _camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)
