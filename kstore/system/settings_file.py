"""Reads `kstore.toml`, or `[tool.kstore]` in `pyproject.toml`."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from kstore.model.errors import (
    FaultyValueError,
    FieldPath,
    InputError,
    InvalidInputError,
    abridge,
    spell_path,
    suggest,
)
from kstore.model.limits import MIB
from kstore.rules.name_patterns import parse_direction, parse_threshold
from kstore.rules.settings import GATES, Acceptance, BenchmarkSettings, Bound, Settings
from kstore.system.errors import reading

_Parser = Callable[[Any, FieldPath], Any]
_QUANTITY = re.compile(
    r"\s*([-+]?[0-9][0-9_]*(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?)\s*([^\d,.].*)?"
)


def read_settings(folder: Path) -> Settings:
    for name, place in (("kstore.toml", ()), ("pyproject.toml", ("tool", "kstore"))):
        path = folder / name
        with reading(str(path)), suppress(FileNotFoundError, NotADirectoryError):
            with path.open("rb") as file:
                data = file.read(MIB + 1)
            # Another tool's broken settings are no reason to stop.
            if not place or b"kstore" in data:
                found = _parse(data, name, place)
                if found is not None:
                    return found
    return Settings()


def _parse(data: bytes, name: str, place: FieldPath) -> Settings | None:
    import tomllib

    if len(data) > MIB:
        raise InvalidInputError.at(name, None, "the file is larger than the limit of 1 MiB")
    try:
        text = data.decode("utf-8-sig")
        table = _find(tomllib.loads(text), place)
        return None if table is None else Settings(**_fields(_TOP)(table, place), file=name)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInputError.at(name, line, "not UTF-8 text; save the file as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        cause, *named = re.split(r" \(at line (\d+),.*", str(error))
        number = int(named[0]) if named else data.rstrip().count(b"\n") + 1
        raise InvalidInputError.at(name, number, f"not valid TOML: {cause}") from None
    except FaultyValueError as error:
        path, message, _ = error.faults[0]
        raise InvalidInputError.at(name, _line_of(text, path), message, spell_path(path)) from None


def _find(value: Any, path: FieldPath) -> Any:
    with suppress(LookupError, TypeError):
        for step in path:
            value = value[step]
        return value
    return None


def _line_of(text: str, path: FieldPath) -> int:
    """Finds a key's line as the end of the longest start of the text that still lacks it."""
    import tomllib

    lines = text.split("\n")
    key = next((step for step in reversed(path) if isinstance(step, str)), "")
    for at in reversed([at for at, line in enumerate(lines) if key in line][:200]):
        with suppress(tomllib.TOMLDecodeError):
            if _find(tomllib.loads("\n".join([*lines[:at], ""])), path) is None:
                return at + 1
    return 1


def _of_type(kind: type, wanted: str) -> _Parser:
    def parse(value: Any, path: FieldPath) -> Any:
        if not isinstance(value, kind) or value == "":
            raise FaultyValueError.of(path, f"expected {wanted}")
        return value

    return parse


_text, _flag = _of_type(str, "text in quotes"), _of_type(bool, "true or false")
_table, _list = _of_type(dict, "a table"), _of_type(list, "a list")


def _fields(parsers: Mapping[str, _Parser], *required: str) -> _Parser:
    def parse(table: Any, path: FieldPath) -> dict[str, Any]:
        for key in _table(table, path):
            if key not in parsers:
                hint = suggest(key, parsers) or f"; the keys here are {', '.join(parsers)}"
                if key in _TOP and path[-1:] not in ((), ("kstore",)):
                    hint = "; move it above the first table"
                elif parsers is _BENCHMARK and isinstance(table[key], dict):
                    hint = "; put a name that has a dot in quotes"
                raise FaultyValueError.of((*path, key), f"unknown key{hint}")
        for key in (key for key in required if key not in table):
            raise FaultyValueError.of(path, f"it needs the key {key}")
        return {k.replace("-", "_"): parsers[k](v, (*path, k)) for k, v in table.items()}

    return parse


def _text_as(parse_text: Callable[[str], object]) -> _Parser:
    def parse(value: Any, path: FieldPath) -> object:
        try:
            return parse_text(str(value))
        except InputError as error:
            raise FaultyValueError.of(path, str(error)) from None

    return parse


def _gates(value: Any, path: FieldPath) -> tuple[str, ...]:
    gates = [value] if isinstance(value, str) else _list(value, path)
    for gate in (str(gate) for gate in gates if gate not in GATES):
        hint = suggest(gate, GATES) or f"; the gates are {', '.join(GATES)}"
        raise FaultyValueError.of(path, f"{abridge(gate)!r} is not a gate{hint}")
    return tuple(gates)


def _bound(text: str) -> Bound:
    from kstore.model.conversions import scaled, unit_of

    found = _QUANTITY.fullmatch(text)
    if found is None or (found[2] or "").strip() in ("%", "x", "×"):
        raise InputError(f'{abridge(text)!r} is not an amount; write "3 ms", "150 KiB" or 12')
    value = float(found[1].replace("_", ""))
    unit = unit_of(found[2]) if found[2] else None
    return Bound(scaled(value, unit.factor), unit.token) if unit else Bound(value, None)


def _benchmarks(table: Any, path: FieldPath) -> dict[str, BenchmarkSettings]:
    parse = _fields(_BENCHMARK)
    return {k: BenchmarkSettings(**parse(v, (*path, k))) for k, v in _table(table, path).items()}


def _accepted(items: Any, path: FieldPath) -> tuple[Acceptance, ...]:
    parse = _fields(_ACCEPTANCE, "benchmark", "up-to", "reason")
    listed = _of_type(list, "[[accepted]], with two brackets")(items, path)
    return tuple(Acceptance(**parse(item, (*path, at))) for at, item in enumerate(listed))


def _renames(table: Any, path: FieldPath) -> dict[str, str]:
    """Follows each chain of renames to its end."""
    given = {old: _text(new, (*path, old)) for old, new in _table(table, path).items()}
    newest = {}
    for old, new in given.items():
        passed = {old}
        while new in given:
            if new in passed:
                raise FaultyValueError.of((*path, old), "these renames go round in a circle")
            passed.add(new)
            new = given[new]
        newest[old] = new
    return newest


_BENCHMARK = {
    "threshold": _text_as(parse_threshold),
    "better": _text_as(parse_direction),
    "exact": _flag,
    "budget": _text_as(_bound),
}
_ACCEPTANCE = {"benchmark": _text, "up-to": _text_as(_bound), "reason": _text, "testbed": _text}
_TOP: dict[str, _Parser] = {
    **dict.fromkeys(("project", "default-branch", "mirror", "build", "command"), _text),
    "site": _flag,
    "fail-on": _gates,
    "threshold": _text_as(parse_threshold),
    "benchmarks": _benchmarks,
    "renamed": _renames,
    "renamed-testbeds": _renames,
    "accepted": _accepted,
}
