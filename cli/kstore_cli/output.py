"""All that the program prints goes through here, so users' text can never steer a terminal."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import click

from kstore.core.model.errors import StoreError
from kstore.core.model.text import terminal_text
from kstore.core.system.console import is_closed_pipe
from kstore_cli.streams import discard_output

_SERVICE_COMMAND = re.compile(r"(##[A-Za-z]*)\[")
"""GitHub, Azure and TeamCity obey `##[`, `##vso[` and `##teamcity[` anywhere in a line."""


class Styled(str):
    """A line whose text has been made safe, and may hold our own colours."""


def styled(text: str, **style: Any) -> Styled:
    safe = terminal_text(text)
    in_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    return Styled(click.style(safe, **style) if in_colour else safe)


def say(*lines: str) -> None:
    say_all(lines)


def say_all(lines: Iterable[str]) -> None:
    with _writing():
        for line in map(_inert, lines):
            sys.stdout.write(f"{line}\n")


def write_bytes(chunks: Iterable[bytes]) -> None:
    with _writing():
        for chunk in chunks:
            sys.stdout.buffer.write(chunk)


def write_lines(chunks: Iterable[bytes]) -> None:
    """Prints JSON Lines or CSV that comes as UTF-8, in chunks that may end within a line."""

    def whole_lines() -> Iterator[bytes]:
        rest = b""
        for chunk in chunks:
            lines, end, rest = (rest + chunk).rpartition(b"\n")
            yield lines + end
        yield rest

    write_bytes(_without_commands(lines.decode()).encode() for lines in whole_lines())


def print_json(value: object) -> None:
    """Prints one document. An array has an item a line, which suits `grep` and long listings."""
    from json import dumps

    from kstore.core.model.json_values import as_json

    if isinstance(value, list | tuple) and value:
        last = len(value) - 1
        items = (f"  {dumps(as_json(item))}{',' * (n < last)}" for n, item in enumerate(value))
        say_all(line for part in (["["], items, ["]"]) for line in part)
    else:
        say_all(dumps(as_json(value), indent=2).split("\n"))


def note(message: str) -> None:
    """Prints a message for people, on standard error."""
    _clear_progress()
    for line in message.split("\n"):
        click.echo(_inert(line), err=True)


def fail(message: str) -> None:
    note(f"error: {message}")


def check_said_no() -> NoReturn:
    raise click.exceptions.Exit(1)


def _inert(line: str) -> str:
    return _without_commands(line if isinstance(line, Styled) else terminal_text(line))


def _without_commands(text: str) -> str:
    """Keeps every line from being a command to a CI's runner. The escapes leave JSON as it was."""
    if "::" in text:
        text = re.sub(r"(?m)^([^\S\n]*)::", r"\1:\\u003a", text)
    return _SERVICE_COMMAND.sub(r"\1\\u005b", text) if "##" in text else text


@contextmanager
def _writing() -> Iterator[None]:
    """A closed pipe ends the output and not the command, whose exit code still counts."""
    _clear_progress()
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        discard_output()
        if not is_closed_pipe(error):
            raise StoreError(f"standard output: {error.strerror}") from None


def _clear_progress() -> None:
    context = click.get_current_context(silent=True)
    if context is not None and context.obj is not None:
        context.obj.progress.stop()
