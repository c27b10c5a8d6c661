"""Reads a project's settings, from `kstore.toml` or `[tool.kstore]` in `pyproject.toml`.

A threshold or a direction can be set for all benchmarks or by a pattern of names, in the file or
in an option. `ByName` finds the one that applies.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from kstore.core.model.digests import hash_json
from kstore.core.model.errors import (
    FaultyValueError,
    FieldPath,
    InputError,
    InvalidInputError,
    abridge,
    spell_path,
    suggest,
)
from kstore.core.model.limits import MIB
from kstore.core.model.revisions import LISTED_DIGITS
from kstore.core.system.disk import reading

GATES = ("regression", "failure", "removal", "shift")
SETTINGS_FILES: Mapping[str, FieldPath] = {"kstore.toml": (), "pyproject.toml": ("tool", "kstore")}
"""The files that may hold the settings, with their place in each. The first that has any wins."""

DIRECTIONS = ("lower", "higher", "unknown")
T = TypeVar("T")
Setting = str | float | Mapping[str, str | float] | Iterable[str] | None
"""A setting is `VALUE`, `PATTERN=VALUE`, several of these, or a mapping of patterns to values."""
_Parser = Callable[[Any, FieldPath], Any]
_QUANTITY = re.compile(
    r"\s*([-+]?[0-9][0-9_]*(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?)\s*([^\d,.].*)?"
)


class Bound(NamedTuple):
    """A bound is the worst value that is allowed, in the unit that results are stored in."""

    value: float
    unit: str | None
    """A bound that was written as a bare number has no unit, and applies to counts."""


class BenchmarkSettings(NamedTuple):
    """The settings of the benchmarks that one pattern matches."""

    threshold: float | None = None
    better: str | None = None
    exact: bool | None = None
    budget: Bound | None = None


class Acceptance(NamedTuple):
    """An acceptance is a slowdown that the project has decided to live with."""

    benchmark: str
    """An exact name, and no pattern, since names such as `Sort<int*>` hold wildcards."""
    up_to: Bound
    reason: str
    testbed: str | None = None

    @property
    def fingerprint(self) -> str:
        """A short name for these very lines, by which a revision's label lists them."""
        fields = [self.benchmark, *self.up_to, self.reason, self.testbed]
        return hash_json(fields).rpartition(":")[2][:LISTED_DIGITS]


class Settings(NamedTuple):
    """A project's settings. Each field is the key of its name, with `_` in place of `-`."""

    project: str | None = None
    default_branch: str | None = None
    branches: tuple[str, ...] = ()
    """Patterns of further branches whose results CI jobs push."""
    ignore: tuple[str, ...] = ()
    """The commits or versions whose results are in no history, and are no base."""
    mirror: str | None = None
    site: bool = False
    build: str | None = None
    command: str | None = None
    fail_on: tuple[str, ...] | None = None
    threshold: float | None = None
    benchmarks: Mapping[str, BenchmarkSettings] = {}
    """Settings by name pattern. Of the patterns that match and set something, the last wins."""
    renamed: Mapping[str, str] = {}
    renamed_testbeds: Mapping[str, str] = {}
    """Both kinds of renames map each old name to the newest one."""
    accepted: tuple[Acceptance, ...] = ()
    file: str = "kstore.toml"
    """The settings are in this file, or would go there."""


class ByName(Generic[T]):
    """A setting's value for each benchmark. Of the patterns that match, the last one wins."""

    def __init__(self, setting: Setting, parse: Callable[[str | float], T]) -> None:
        self.default: T | None = None
        self._rules: list[tuple[str, T]] = []
        for pattern, value in _pairs(setting):
            if pattern:
                self._rules.insert(0, (pattern, parse(value)))
            else:
                self.default = parse(value)

    def specific(self, *names: str) -> T | None:
        """Finds the value of a pattern that matches one of a benchmark's names."""
        matching = (v for pattern, v in self._rules if any(matches(pattern, n) for n in names))
        return next(matching, None)

    def get(self, *names: str) -> T | None:
        value = self.specific(*names)
        return self.default if value is None else value

    def unused(self, names: Iterable[str]) -> list[str]:
        known = set(names) if self._rules else ()
        return [p for p, _ in self._rules if not any(matches(p, name) for name in known)]


def names_of(benchmark: str, metric: str | None, unit: str | None) -> tuple[str, ...]:
    """Lists what a pattern may match: `BenchmarkIO`, `BenchmarkIO:memory`, `BenchmarkIO:bytes`."""
    return (benchmark, *(f"{benchmark}:{part}" for part in (metric, unit) if part))


def matches(pattern: str, name: str) -> bool:
    """`*` and `?` are wildcards. Brackets are not, because names are full of them."""
    return fnmatchcase(name, pattern.replace("[", "[[]"))


def parse_threshold(value: str | float) -> float:
    """Reads `5%`, or from Python 0.05. Text needs the sign, since `2` could be 2% or 200%."""
    text = value.strip() if isinstance(value, str) else f"{value * 100!r}%"
    try:
        percent = float(text[:-1]) if text.endswith("%") else math.nan
    except ValueError:
        percent = math.nan
    if not 0 <= percent < math.inf:
        raise InputError(f"{abridge(str(value))!r} is not a threshold; write a percentage, like 5%")
    return percent / 100


def parse_direction(value: str | float) -> str:
    if value not in DIRECTIONS:
        raise InputError(f"{abridge(str(value))!r} is not a direction; write lower or higher")
    return str(value)


def _pairs(setting: Setting) -> Iterable[tuple[str, str | float]]:
    if setting is None:
        return ()
    if isinstance(setting, int | float):
        return [("", setting)]
    if isinstance(setting, Mapping):
        return setting.items()
    # Names may hold `=`; values never do.
    texts = [setting] if isinstance(setting, str) else setting
    return [(pattern, value) for pattern, _, value in (text.rpartition("=") for text in texts)]


def read_settings(folder: Path) -> Settings:
    """Reads the settings in a folder. A fault is an error that names its file and line."""

    def read(name: str) -> bytes | None:
        missing = suppress(FileNotFoundError, NotADirectoryError)
        with reading(str(folder / name)), missing, (folder / name).open("rb") as file:
            return file.read(MIB + 1)
        return None

    return settings_from(read)


def settings_from(read: Callable[[str], bytes | None]) -> Settings:
    """Finds the settings among the files that `read` gives by name, with None for a missing one."""
    for name, place in SETTINGS_FILES.items():
        data = read(name)
        # Another tool's broken settings are no reason to stop.
        is_ours = data is not None and (not place or b"kstore" in data)
        if is_ours and (found := _parse(data or b"", name, place)) is not None:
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


def _texts(items: Any, path: FieldPath) -> tuple[str, ...]:
    return tuple(_text(item, (*path, at)) for at, item in enumerate(_list(items, path)))


def _gates(value: Any, path: FieldPath) -> tuple[str, ...]:
    gates = [value] if isinstance(value, str) else _list(value, path)
    for gate in (str(gate) for gate in gates if gate not in GATES):
        hint = suggest(gate, GATES) or f"; the gates are {', '.join(GATES)}"
        raise FaultyValueError.of(path, f"{abridge(gate)!r} is not a gate{hint}")
    return tuple(gates)


def _bound(text: str) -> Bound:
    from kstore.core.model.conversions import scaled, unit_of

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
    "branches": _texts,
    "ignore": _texts,
    "site": _flag,
    "fail-on": _gates,
    "threshold": _text_as(parse_threshold),
    "benchmarks": _benchmarks,
    "renamed": _renames,
    "renamed-testbeds": _renames,
    "accepted": _accepted,
}
