"""Commands that show a store on the web, and to coding agents."""

import os
from typing import IO

import click

from kstore.core.model.limits import MIB
from kstore.core.model.text import count
from kstore.core.system.signals import stop_when_told
from kstore_cli import options, output
from kstore_cli.session import store


@click.command("site")
@click.argument("directory", metavar="DIR", type=options.LOCATION)
@click.option("--title", metavar="TEXT", help="The name at the top of every page.")
@click.option("--lean", is_flag=True, help="Write no page for each imported run, only the charts.")
@options.json_flag
def site_command(directory: str, title: str | None, lean: bool, as_json: bool) -> None:
    """Write the store as static web pages.

    They work from any file host and from file://, and DIR is also a mirror that `kstore clone`
    reads. A second build writes only what changed. Your own files in DIR are left alone.

    \b
    Example:
      kstore site public --title "Kernel leaderboard"
    """
    built = store().site(directory, title=title, lean=lean, checkout=".")
    for warning in built.warnings:
        output.note(f"Warning: {warning}.")
    if as_json:
        output.print_json(built)
        return
    removed = f", removed {built.removed:,}" if built.removed else ""
    output.say(
        f"Wrote {built.written:,} of {count(built.files, 'file')}{removed}.",
        f"Open {built.front_page}",
    )


_LONGEST_STOP_SECONDS = 3


@click.command("serve")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    default=8750,
    show_default=True,
    type=click.IntRange(0, 65535),
    metavar="N",
    help="0 picks a free one.",
)
@click.option(
    "--tokens",
    "token_file",
    metavar="FILE",
    type=click.File(encoding="utf-8-sig", errors="replace"),
    help="Who may push: a token, or sha256: and its hash, on each line.",
)
@click.option(
    "--max-pack-mib", type=click.IntRange(min=1), metavar="N", help="Refuse larger pushed packs."
)
@click.option(
    "--rate",
    default=200,
    show_default=True,
    type=click.IntRange(min=1),
    metavar="N",
    help="Requests a second from one address.",
)
@click.option("--title", metavar="TEXT", help="The title of the pages.")
@options.json_flag
def serve_command(
    host: str,
    port: int,
    token_file: IO[str] | None,
    max_pack_mib: int | None,
    rate: int,
    title: str | None,
    as_json: bool,
) -> None:
    """Serve the store over HTTP: a mirror, pages and a JSON API.

    It is read-only unless tokens are set, in --tokens FILE or comma-separated in
    KSTORE_SERVE_TOKENS. Beyond this machine, put a proxy with TLS in front. /api/v1/openapi.json
    describes the API.

    \b
    Example:
      kstore serve --port 8750
    """
    lines = [*os.environ.get("KSTORE_SERVE_TOKENS", "").split(","), *(token_file or ())]
    tokens = [token for line in lines if (token := line.partition("#")[0].strip())]
    limit = max_pack_mib and max_pack_mib * MIB
    with store().serve(
        host,
        port,
        tokens=tokens,
        max_pack_bytes=limit,
        requests_a_second=rate,
        title=title,
        checkout=".",
    ) as server:
        stop_when_told(server.stop, _LONGEST_STOP_SECONDS)
        if as_json:
            output.print_json({"url": server.url, "readOnly": not tokens})
        else:
            output.say(f"Serving at {server.url} ({'pushes by token' if tokens else 'read-only'})")
        server.wait()


@click.command("mcp")
def mcp_command() -> None:
    """Answer a coding agent's questions, as an MCP server.

    The agent starts this command, and talks to it over standard input and output. Its tools are
    best, query, show, rank, source, diff, verify, history and compare. None changes the store.

    \b
    Example:
      kstore mcp
    """
    store().mcp(checkout=".")
