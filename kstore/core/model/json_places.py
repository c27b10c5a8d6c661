"""Maps between field paths and positions in JSON text, for error messages to name the place."""

import re
from collections.abc import Iterator

from kstore.core.model.errors import FieldPath
from kstore.core.model.limits import MAX_NESTING

_SEPARATORS = r"[\s,:]*"


def line_of(text: str, path: FieldPath) -> int:
    """Finds the line of the field at `path`, or of its nearest parent that exists."""
    start = label = _skip(text, 0)
    for wanted in path:
        found = next((child for child in _children(text, start) if child[0] == wanted), None)
        if found is None:
            break
        _, label, start, _ = found
    return text.count("\n", 0, label) + 1


def path_at(text: str) -> FieldPath:
    """Finds the field that is still open where `text`, the start of a document, breaks off."""
    path: FieldPath = ()
    start = _skip(text, 0)
    while len(path) < MAX_NESTING:
        unfinished = next((child for child in _children(text, start) if child[3] is None), None)
        if unfinished is None:
            break
        step, _, start, _ = unfinished
        path = (*path, step)
    return path


def value_end(text: str, start: int) -> int | None:
    """Finds the end of the JSON value that begins at `start`, or None if it is not whole."""
    decoded = _decode(text, start)
    return None if decoded is None else decoded[1]


def _children(text: str, start: int) -> Iterator[tuple[str | int, int, int, int | None]]:
    """Yields each member's key or index, its start, and the start and end of its value."""
    opening = text[start : start + 1]
    if opening not in ("{", "["):
        return
    label, index = _skip(text, start + 1), 0
    while text[label : label + 1] not in ("}", "]", ""):
        step: str | int = index
        value = label
        if opening == "{":
            key = _decode(text, label)
            if key is None:
                return
            step, value = str(key[0]), _skip(text, key[1])
        end = value_end(text, value)
        yield step, label, value, end
        if end is None:
            return
        label, index = _skip(text, end), index + 1


def _decode(text: str, start: int) -> tuple[object, int] | None:
    from json import JSONDecoder

    try:
        return JSONDecoder(parse_int=str).raw_decode(text, start)
    except (ValueError, RecursionError):
        return None


def _skip(text: str, position: int) -> int:
    match = re.compile(_SEPARATORS).match(text, position)
    return match.end() if match else position
