"""Finds the fields in which two JSON values differ."""

from collections.abc import Iterator
from typing import NamedTuple

from kstore.model.errors import FieldPath, abridge, spell_path
from kstore.model.json_values import Json


class Difference(NamedTuple):
    """A difference is one field. A side where it is absent is None."""

    path: str
    left: Json
    right: Json

    def __str__(self) -> str:
        return f"{self.path}: {_spell(self.left)} → {_spell(self.right)}"


def differences(left: Json, right: Json, path: FieldPath = ()) -> Iterator[Difference]:
    if isinstance(left, dict) and isinstance(right, dict):
        for key in sorted(left.keys() | right.keys()):
            yield from differences(left.get(key), right.get(key), (*path, key))
    elif isinstance(left, list) and isinstance(right, list) and len(left) == len(right):
        for position, pair in enumerate(zip(left, right, strict=True)):
            yield from differences(pair[0], pair[1], (*path, position))
    elif left != right or isinstance(left, bool) != isinstance(right, bool):
        yield Difference(spell_path(path), left, right)


def _spell(value: Json) -> str:
    from json import dumps

    return "(absent)" if value is None else abridge(dumps(value, ensure_ascii=False))
