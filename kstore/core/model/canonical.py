"""Spells JSON in the canonical form of RFC 8785.

orjson's sorted output is canonical for almost every value. A scan of that output finds the
exceptions, and only the parts that hold one take the exact walk, which is far slower.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import orjson

from kstore.core.model.errors import FaultyValueError, FieldPath
from kstore.core.model.json_values import Json, plain_json
from kstore.core.model.limits import MAX_SAFE_INTEGER

_OPTIONS = orjson.OPT_SORT_KEYS | orjson.OPT_STRICT_INTEGER
_whole_float = re.compile(rb"\.0(?![^,\]}])").search
_small_float = re.compile(rb"-(?<=e-)\d+(?![^,\]}])").search
_null = re.compile(rb"null").search
# UTF-8 and UTF-16 order differ only where a character needs four bytes.
_FOUR_BYTE_LEADS = range(0xF0, 0xF5)
_PLUS = ord("+")

_SPELLING_PROBES = (
    *(1.0, -0.0, 0.1, 1e15, 1e16, 1.2345e20, 1e21, 1.5e300, 1e-5, 1.5e-6, 1e-7, 5e-324),
    '\x00\x1f\x7f\b\t\n\f\r"\\/\u2028é',
)


def canonical_json(value: object) -> bytes:
    """Returns the canonical bytes of a JSON value, as RFC 8785 defines them.

    What JSON cannot hold exactly, such as NaN, raises `InvalidInputError`.
    """
    return canonical_bytes(plain_json(value))


def canonical_bytes(value: Json) -> bytes:
    """Does what `canonical_json` does, for a value that is known to be made of JSON's own types."""
    return (_fast_path_is_sound() and _fast(value)) or _exact(value, ())


def canonical_each(values: Sequence[Json]) -> list[bytes]:
    """Returns the `canonical_bytes` of each value, mostly with one scan for all of them."""
    with suppress(TypeError):
        spelled = [orjson.dumps(value, None, _OPTIONS) for value in values]
        if _fast_path_is_sound() and not _may_be_misspelled(b",".join(spelled)):
            return spelled
    return list(map(canonical_bytes, values))


def _fast(value: Json) -> bytes | None:
    try:
        data = orjson.dumps(value, option=_OPTIONS)
    except TypeError:
        return None
    return None if _may_be_misspelled(data) else data


def _may_be_misspelled(data: bytes) -> bool:
    return bool(
        _whole_float(data)
        or _small_float(data)
        or (_PLUS in data and b"e+" in data)
        # orjson writes NaN and infinity as null.
        or _null(data)
        or (not data.isascii() and any(map(data.__contains__, _FOUR_BYTE_LEADS)))
    )


@cache
def _fast_path_is_sound() -> bool:
    """Probes orjson, which does not promise its spelling, for a change that escapes the scan."""
    return all(_fast([probe]) in (None, _exact([probe], ())) for probe in _SPELLING_PROBES)


def _exact(value: Json, path: FieldPath) -> bytes:
    if isinstance(value, dict):
        members = (
            orjson.dumps(key) + b":" + _canonical(value[key], (*path, key))
            for key in sorted(value, key=utf16_order)
        )
        return b"{" + b",".join(members) + b"}"
    if isinstance(value, list):
        items = (_canonical(item, (*path, position)) for position, item in enumerate(value))
        return b"[" + b",".join(items) + b"]"
    if value is None or isinstance(value, str | bool):
        return orjson.dumps(value)
    if isinstance(value, int):
        return _spell_integer(value, path).encode()
    if not math.isfinite(value):
        raise FaultyValueError.of(path, "NaN and infinity are not JSON numbers")
    return _spell_double(value).encode()


def _canonical(value: Json, path: FieldPath) -> bytes:
    is_container = isinstance(value, (dict, list))
    return (is_container and _fast_path_is_sound() and _fast(value)) or _exact(value, path)


def utf16_order(text: str) -> bytes:
    """Returns the sort key of RFC 8785."""
    return text.encode("utf-16-be")


def _spell_integer(value: int, path: FieldPath) -> str:
    if abs(value) <= MAX_SAFE_INTEGER:
        return str(value)
    try:
        double = float(value)
    except OverflowError:
        raise FaultyValueError.of(path, "the number is too large for a double") from None
    spelling = _spell_double(double)
    if double != value and spelling != str(value):
        raise FaultyValueError.of(
            path, f"a double cannot hold {value}; it would be rounded to {spelling}"
        )
    return spelling


def _spell_double(value: float) -> str:
    """Returns a finite double as ECMAScript prints it: the shortest digits, placed by its rules."""
    if value == 0:
        return "0"
    mantissa, _, exponent = repr(abs(value)).partition("e")
    if not exponent:
        return repr(value).removesuffix(".0")
    sign, digits, power = "-" if value < 0 else "", mantissa.replace(".", ""), int(exponent)
    if 0 < power < 21:
        return sign + digits.ljust(power + 1, "0")
    if -7 < power < 0:
        return f"{sign}0.{'0' * (-power - 1)}{digits}"
    return f"{sign}{mantissa}e{power:+d}"
