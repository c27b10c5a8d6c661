"""Arguments and options that several commands share."""

import os
import sys
from collections.abc import Callable, Iterable
from functools import wraps
from typing import IO, Any

import click

import kstore
from kstore.core.model.errors import KstoreError
from kstore.core.queries.questions import LEVELS, QUESTIONS, Option
from kstore_cli.listing import FORMATS, Listing
from kstore_cli.session import Session

Callback = Callable[..., None]

LEVEL = click.Choice(LEVELS, case_sensitive=False)
PATH = click.Path(allow_dash=True, readable=False)
LOCATION = click.Path(readable=False)

json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
paths_argument = click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=PATH)


def source(path: str) -> str | IO[bytes]:
    return sys.stdin.buffer if path == "-" else path


def sources(paths: Iterable[str]) -> list[str | IO[bytes]]:
    return list(map(source, paths))


def of_question(name: str) -> Callable[[Callback], Callback]:
    """Adds the options that the command `name` shares with the HTTP API and the MCP tools."""

    def add_all(command: Callback) -> Callback:
        for option in reversed(QUESTIONS[name].options):
            command = flag_for(option)(command)
        return command

    return add_all


def flag_for(option: Option) -> Callable[[Callback], Callback]:
    flag = f"--{option.name.replace('_', '-')}"
    if option.takes == "flag":
        return click.option(flag, is_flag=True, help=option.help)
    return click.option(
        flag,
        type=click.Choice(option.choices, case_sensitive=False) if option.choices else None,
        multiple=option.takes == "texts",
        metavar=option.metavar,
        help=option.help,
    )


def chosen_format(layout: str | None, as_json: bool) -> str:
    if as_json and layout not in (None, "json"):
        raise click.UsageError(f"--json and --format {layout} contradict each other")
    return "json" if as_json else layout or "table"


def listing_options(command: Callback) -> Callback:
    """Adds --format, --json and --limit, and passes them on as `listing`."""

    @click.option("--format", "layout", type=click.Choice(FORMATS), help="How to print the rows.")
    @click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
    @click.option("-n", "--limit", type=click.IntRange(min=0), metavar="N", help="At most N rows.")
    @wraps(command)
    def with_listing(layout: str | None, as_json: bool, limit: int | None, **others: Any) -> None:
        command(listing=Listing(chosen_format(layout, as_json), limit), **others)

    return with_listing


def key_option(command: Callback, required: bool = True) -> Callback:
    """Adds --key, and passes the loaded key on as `key`."""

    @click.option(
        "--key",
        envvar="KSTORE_KEY",
        metavar="KEY",
        required=required,
        show_envvar=True,
        type=PATH,
        help="A private key's path or text. KSTORE_KEY_PASSPHRASE opens an encrypted one.",
    )
    @wraps(command)
    def with_key(key: str | None, **others: Any) -> None:
        command(key=None if key is None else _private_key(key), **others)

    return with_key


def optional_key_option(command: Callback) -> Callback:
    return key_option(command, required=False)


def _private_key(given: str) -> "kstore.PrivateKey":
    try:
        return kstore.load_private_key(given, os.environ.get("KSTORE_KEY_PASSPHRASE"))
    except kstore.PassphraseError as error:
        if not sys.stdin.isatty():
            raise kstore.PassphraseError(f"{error}; set KSTORE_KEY_PASSPHRASE") from None
    return kstore.load_private_key(given, click.prompt("Passphrase", hide_input=True, err=True))


def rev_argument(name: str, **settings: Any) -> Callable[[Callback], Callback]:
    """Adds an argument that names something in the store, which the shell can complete."""
    return click.argument(name, shell_complete=_complete_rev, **settings)


def _complete_rev(context: click.Context, parameter: click.Parameter, prefix: str) -> list[str]:
    try:
        with Session(context.find_root().params.get("path")).store as store:
            return store.complete(prefix)
    except KstoreError:
        return []
