"""Turns the operating system's errors into kstore's."""

from collections.abc import Iterator
from contextlib import contextmanager

from kstore.model.errors import InputError, abridge


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Turns a failure to read a user's file into an InputError that names it."""
    if "\0" in label:
        raise InputError("a file's name cannot hold a NUL character")
    try:
        yield
    except OSError as error:
        name = abridge(str(error.filename or label), 200)
        raise InputError(f"{name}: {error.strerror or error}") from None
