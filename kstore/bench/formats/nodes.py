"""Gives typed access to a tool's JSON.

A value of the wrong shape is an error that names its field.
"""

import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import orjson

from kstore.core.model.errors import FaultyValueError, FieldPath, InputError
from kstore.core.model.json_values import Json
from kstore.core.model.limits import MAX_SAFE_INTEGER
from kstore.core.model.times import parse_moment


class Node:
    """A node is a JSON value and its place. A missing member is a node that holds None."""

    __slots__ = ("line", "path", "value")

    def __init__(self, value: Json, path: FieldPath = (), line: int | None = None) -> None:
        self.value, self.path, self.line = value, path, line

    def __getitem__(self, step: str | int) -> "Node":
        if self.value is None:
            child = None
        elif isinstance(step, int):
            items = self._expect(list, "a list")
            child = items[step] if step < len(items) else None
        else:
            child = self._expect(dict, "an object").get(step)
        return Node(child, (*self.path, step), self.line)

    def __iter__(self) -> Iterator["Node"]:
        length = 0 if self.value is None else len(self._expect(list, "a list"))
        return (self[position] for position in range(length))

    def __bool__(self) -> bool:
        return bool(self.value)

    def members(self) -> Iterator[tuple[str, "Node"]]:
        keys = () if self.value is None else self._expect(dict, "an object")
        return ((key, self[key]) for key in keys)

    def prefixed(self, prefix: str) -> dict[str, Json]:
        """Gives the members whose keys start like this, by the rest of their keys."""
        found = ((key, node) for key, node in self.members() if key.startswith(prefix))
        return {key.removeprefix(prefix): node.value for key, node in found}

    def has(self, *keys: str) -> bool:
        return isinstance(self.value, dict) and all(key in self.value for key in keys)

    def first(self) -> "Node":
        """Gives the first item or member, if there is one.

        It never fails, so it suits recognising.
        """
        if self.value and isinstance(self.value, dict | list):
            return self[next(iter(self.value)) if isinstance(self.value, dict) else 0]
        return Node(None)

    def text(self) -> str:
        return str(self._expect(str, "text"))

    def optional_text(self) -> str | None:
        """Reads a descriptive field, which is not worth refusing a file for."""
        return str(self.value) or None if isinstance(self.value, str | int | float) else None

    def parameter(self) -> str | float | bool:
        """Reads a benchmark's setting.

        A list or an object, such as a shape, becomes its JSON text.
        """
        if isinstance(self.value, str | bool):
            return self.value
        if isinstance(self.value, int | float):
            return self.value if abs(self.value) <= MAX_SAFE_INTEGER else str(self.value)
        return orjson.dumps(self.value, option=orjson.OPT_SORT_KEYS).decode()

    def number(self) -> float:
        """Reads a number, which may be NaN. Several tools write one as text, which counts."""
        if isinstance(self.value, int | float | str) and not isinstance(self.value, bool):
            try:
                return float(self.value)
            except (ValueError, OverflowError):
                pass
        raise self._unlike("a number")

    def optional_number(self) -> float | None:
        """Gives None for a number that is missing, NaN or infinite."""
        number = math.nan if self.value is None else self.number()
        return number if math.isfinite(number) else None

    def numbers(self) -> list[float]:
        return [item.number() for item in self]

    def optional_numbers(self) -> list[float]:
        """Gives the samples beside a stated value, or none if someone cut them short with `...`."""
        try:
            return self.numbers()
        except FaultyValueError:
            return []

    def integer(self) -> int:
        number = self.number()
        if not number.is_integer() or abs(number) > MAX_SAFE_INTEGER:
            raise self._unlike("a whole number")
        return int(number)

    def count(self) -> int | None:
        return self.integer() if self and self.integer() > 0 else None

    def moment(self) -> datetime | None:
        """Reads ISO 8601 text, or milliseconds since 1970. It gives None for anything else."""
        if isinstance(self.value, str):
            return moment_of(self.value)
        if isinstance(self.value, int | float) and 0 < self.value < 1e14:
            return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=self.value)
        return None

    def fault(self, message: str) -> FaultyValueError:
        """Makes an error that names this value's field and line."""
        return FaultyValueError.of(self.path, message, self.line)

    def _unlike(self, wanted: str) -> FaultyValueError:
        return self.fault(f"expected {wanted}" + ", but there is none" * (self.value is None))

    def _expect(self, kind: type, wanted: str) -> Json:
        if not isinstance(self.value, kind):
            raise self._unlike(wanted)
        return self.value


def moment_of(text: str) -> datetime | None:
    try:
        return parse_moment(text.replace("/", "-"))
    except InputError:
        return None
