"""Options and phrases that the commands which move objects share."""

from collections.abc import Iterator

import click

import kstore
from kstore.core.model.text import count
from kstore.core.model.units import format_quantity
from kstore_cli import output
from kstore_cli.options import LOCATION

remote_argument = click.argument("remote", required=False, type=LOCATION)
dry_run_flag = click.option("--dry-run", is_flag=True, help="Say what would move; change nothing.")
sealed_flag = click.option(
    "--sealed", is_flag=True, help="Admit exactly what has been sealed, now and from now on."
)
recent_option = click.option(
    "--recent",
    type=click.IntRange(min=1),
    metavar="N",
    help="Take only the newest N revisions of each testbed, and what they need.",
)
project_option = click.option(
    "--project", metavar="NAME", help="With --recent, take only this project."
)


def amount(objects: int, size: int) -> str:
    return f"{count(objects, 'object')} ({format_quantity(size, 'bytes')})"


def note_left_out(pulled: "kstore.Pulled") -> None:
    for note in pulled.notes:
        output.note(note)
    if pulled.partial:
        output.note("The store is partial: a plain `kstore pull` adds older results and raw files.")
    if pulled.unsealed:
        output.note(f"Left out {count(pulled.unsealed, 'object')} that no seal covers.")


def remote_verification_lines(found: "kstore.RemoteVerification") -> Iterator[str]:
    yield from (*found.repaired, *found.problems, *found.notes)
    size = f"{count(found.objects, 'object')} in {count(found.packs, 'pack')}"
    if found.ok:
        yield f"OK: {found.remote} has {size}"
    elif found.repaired or found.notes:
        yield f"{found.remote} has problems"
    else:
        yield f"{found.remote} has problems; add --repair to mend any damage from this store"


def remote_collected_lines(done: "kstore.RemoteCollected") -> Iterator[str]:
    yield f"Removed {count(len(done.removed), 'leftover file')} from {done.remote}"
    if done.kept:
        yield f"Kept {count(len(done.kept), 'unlisted pack')}: under a day old, or not spare."
        yield "`kstore verify --remote` names those that hold something which the mirror lacks."
