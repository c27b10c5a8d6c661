import sys

import click

from kstore_cli import options, output
from kstore_cli.session import store


@click.command("export")
@click.argument("terms", metavar="[TERM...]", nargs=-1)
@click.option(
    "--format",
    "layout",
    type=click.Choice(("jsonl", "parquet", "csv")),
    help="By default it follows the name of the FILE, and is otherwise jsonl.",
)
@click.option("-o", "--output", "path", metavar="FILE", type=options.PATH, default="-")
def command(terms: tuple[str, ...], layout: str | None, path: str) -> None:
    """Write manifests that `add` reads back, or a table of runs.

    With the terms of `query`, it takes only the matching runs. JSON Lines has them with all that
    they refer to, while Parquet and CSV have one flat row a run. Signed statements and blobs
    travel with `bundle`.

    \b
    Example:
      kstore export op:rmsnorm > rmsnorm.jsonl
      kstore export --format csv --output runs.csv
    """
    if path != "-":
        layout = store().export_to(path, terms, format=layout)
    elif layout == "parquet" and sys.stdout.isatty():
        raise click.UsageError("Parquet is not for a terminal; name a file with --output")
    else:
        write = output.write_bytes if layout == "parquet" else output.write_lines
        write(store().export(terms, format=layout or "jsonl"))
    if terms and not store().query(terms, limit=1):
        from kstore_cli.run_columns import note_terms_to_drop

        output.note("Nothing matches.")
        note_terms_to_drop(store().terms_to_drop(terms), "run")
    if layout in (None, "jsonl") and store().has_statements_or_blobs():
        output.note(
            "Signed statements and blobs are not exported. `kstore bundle` carries them too."
        )
