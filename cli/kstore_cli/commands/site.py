import click

from kstore.core.model.text import count
from kstore_cli import options, output
from kstore_cli.session import store


@click.command("site")
@click.argument("directory", metavar="DIR", type=options.LOCATION)
@click.option("--title", metavar="TEXT", help="The name at the top of every page.")
@click.option("--lean", is_flag=True, help="Write no page for each imported run, only the charts.")
@options.json_flag
def command(directory: str, title: str | None, lean: bool, as_json: bool) -> None:
    """Write the store as static web pages.

    They work from any file host and from file://, and DIR is also a mirror that `kstore clone`
    reads. A second build writes only what changed. Your own files in DIR are left alone.

    \b
    Example:
      kstore site public --title "Kernel leaderboard"
    """
    built = store().site(directory, title=title, lean=lean)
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
