"""Parses and checks pieces of input. This is the work that child processes share."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from kstore.manifests.pieces import Piece, Syntax
from kstore.manifests.shapes import Unpacker
from kstore.model.errors import Fault, FaultyValueError, FieldPath, Problem, spell_path
from kstore.model.json_places import line_of
from kstore.model.json_values import parse_json
from kstore.storage.batches import Batch, in_blocks
from kstore.storage.checking import manifest_entries
from kstore.storage.entry import Entry

_LINES_AT_ONCE = 48
_MOST_LOCATED_FAULTS = 100
"""Finding a line costs a pass over the document, so a document reports no more than this."""


class Checked(NamedTuple):
    batches: list[Batch]
    problems: list[Problem]


def check_pieces(pieces: Iterable[Piece | Problem], most_problems: int, compress: bool) -> Checked:
    entries: list[Entry] = []
    problems: list[Problem] = []
    unpacker = Unpacker()
    for found in chain.from_iterable(_check_piece(piece, unpacker) for piece in pieces):
        if isinstance(found, Entry):
            entries.append(found)
        else:
            problems.append(found)
            if len(problems) >= most_problems:
                break
    if not entries:
        return Checked([], problems)
    return Checked(list(in_blocks(entries)) if compress else [Batch(entries)], problems)


def _check_piece(piece: Piece | Problem, unpacker: Unpacker) -> Iterator[Entry | Problem]:
    if isinstance(piece, Problem):
        yield piece
    elif piece.syntax is Syntax.YAML:
        yield from _check_yaml(piece, unpacker)
    elif piece.syntax is Syntax.JSON:
        yield from _check_json(piece.data, piece, piece.first_line, unpacker)
    else:
        lines = piece.data.split(b"\n")
        for start in range(0, len(lines), _LINES_AT_ONCE):
            part = lines[start : start + _LINES_AT_ONCE]
            yield from _if_all_manifests(part) or _check_lines(part, piece, start, unpacker)


def _if_all_manifests(lines: list[bytes]) -> list[Entry] | None:
    """Checks lines quickly if each holds one valid manifest, as most do."""
    try:
        values = [parse_json(line) for line in lines[:1] if line]
        if values and isinstance(values[0], dict) and "kind" in values[0]:
            return manifest_entries([*values, *map(parse_json, filter(None, lines[1:]))])
    except FaultyValueError:
        pass
    return None


def _check_lines(
    lines: list[bytes], piece: Piece, start: int, unpacker: Unpacker
) -> Iterator[Entry | Problem]:
    for number, line in enumerate(lines, piece.first_line + start):
        if line and not line.isspace():
            # Files joined with `cat` have a byte order mark at each seam.
            yield from _check_json(line.removeprefix(b"\xef\xbb\xbf"), piece, number, unpacker)


def _check_json(
    data: bytes, piece: Piece, first_line: int, unpacker: Unpacker
) -> Iterable[Entry | Problem]:
    try:
        found = _until_too_faulty(unpacker.unpack(parse_json(data)))
    except FaultyValueError as error:
        found = list(error.faults)
    if len(found) == 1 and isinstance(found[0], Entry):
        return (found[0],)
    faults = [item for item in found if isinstance(item, Fault)]
    problems = (
        locate_json_faults(faults, data, piece._replace(first_line=first_line)) if faults else ()
    )
    return [*(item for item in found if isinstance(item, Entry)), *problems]


def _until_too_faulty(items: Iterable[Entry | Fault]) -> list[Entry | Fault]:
    found, faults = [], 0
    for item in items:
        found.append(item)
        faults += isinstance(item, Fault)
        if faults == _MOST_LOCATED_FAULTS:
            break
    return found


def locate_json_faults(faults: Iterable[Fault], data: bytes, piece: Piece) -> Iterator[Problem]:
    text = data.decode(errors="replace")
    return _located(faults, piece, lambda path: line_of(text, path) if "\n" in text else 1)


def _check_yaml(piece: Piece, unpacker: Unpacker) -> Iterator[Entry | Problem]:
    from kstore.manifests.yaml_documents import yaml_documents

    is_empty = True
    try:
        for document in yaml_documents(piece.data.decode()):
            is_empty = False
            for found in unpacker.unpack(document.value):
                if isinstance(found, Entry):
                    yield found
                else:
                    yield from _located([found], piece, document.line_of)
    except FaultyValueError as error:
        yield from _located(error.faults, piece, lambda path: 1)
    else:
        if is_empty:
            yield Problem(piece.label, 1, "", "the file is empty apart from comments")


def _located(
    faults: Iterable[Fault], piece: Piece, find_line: Callable[[FieldPath], int]
) -> Iterator[Problem]:
    for fault in faults:
        line = piece.first_line - 1 + (fault.line or find_line(fault.path))
        if piece.syntax is Syntax.VALUES:
            yield Problem(f"item {line}", None, spell_path(fault.path), fault.message)
        else:
            yield Problem(piece.label, line, spell_path(fault.path), fault.message)
