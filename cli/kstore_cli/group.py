"""Finds the command, runs it, and turns errors into exit codes."""

from contextlib import suppress
from io import StringIO
from typing import Any

import click

import kstore
from kstore.core.model.errors import DamagedError, InputError, KstoreError, suggest
from kstore_cli import output, registry
from kstore_cli.session import Session

_INTERRUPTED = 130
_REPAIR_HINT = (
    "`kstore verify` lists all damage, and `kstore verify --repair --from REMOTE` mends it"
)
_NEED_ALL_RESULTS = (
    *("show", "log", "query", "rank", "best", "score", "refs", "diff", "status", "verify"),
    *("export", "history", "bundle", "site", "serve", "retract", "purge", "rerun"),
)
_PARTIAL_NOTE = (
    "note: this store holds only recent results, so ranks, records and histories may be "
    "incomplete; a plain `kstore pull` takes the rest"
)


class _Commands(click.Group):
    """Imports only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(registry.NAMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in registry.NAMES:
            return registry.load_command(cmd_name)
        if not ctx.resilient_parsing and not cmd_name.startswith("-"):
            ctx.fail(f"no command is named {cmd_name!r}{suggest(cmd_name, registry.NAMES)}")
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in registry.SECTIONS.items():
            commands = ((name, self.get_command(ctx, name)) for name in names)
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{name:10}", c.get_short_help_str(66)) for name, c in commands if c]
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                _note_if_partial(ctx)
        except KstoreError as error:
            output.fail(str(error))
            if isinstance(error, DamagedError):
                output.note(_REPAIR_HINT)
            ctx.exit(2 if isinstance(error, InputError) else 3)
        except click.ClickException as error:
            # Click would print the refused argument as it is.
            error.show(message := StringIO())
            output.note(message.getvalue().rstrip("\n"))
            ctx.exit(error.exit_code)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)
        except MemoryError:
            # The message waits until the handler has let go of what filled the memory.
            pass
        output.fail("out of memory; give less input at a time, or run it with more memory")
        raise click.exceptions.Exit(3)


def _note_if_partial(ctx: click.Context) -> None:
    session = ctx.obj
    if ctx.invoked_subcommand in _NEED_ALL_RESULTS and "store" in vars(session):
        with suppress(KstoreError):
            if session.store.is_partial:
                output.note(_PARTIAL_NOTE)


@click.group("kstore", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--store",
    "path",
    metavar="DIR",
    envvar="KSTORE_DIR",
    type=click.Path(readable=False),
    help="The store. By default KSTORE_DIR, else the nearest .kstore at or above this folder.",
)
@click.version_option(kstore.__version__, message="kstore %(version)s")
@click.pass_context
def cli(ctx: click.Context, path: str | None) -> None:
    """Keeps benchmark evidence the way git keeps source.

    Exit codes: 0 done, 1 a check said no, 2 wrong usage or refused input, 3 a store or a remote
    could not be read or written.
    """
    ctx.obj = Session(path)
    ctx.call_on_close(ctx.obj.close)
