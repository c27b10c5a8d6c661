"""The command that makes runs of benchmark tools' output."""

from collections.abc import Iterator, Sequence
from typing import Any

import click

import kstore
from kstore.core.model.text import count
from kstore_cli import options, output
from kstore_cli.session import store

_MOST_PROBLEMS = 20


@click.command("import")
@options.paths_argument
@click.option("--from", "format", metavar="FORMAT", help="The format, if it is not detected.")
@click.option("--revision", metavar="ID", help="The commit or version that was measured.")
@click.option("--project", metavar="NAME", help="The project that it is a revision of.")
@click.option("--testbed", metavar="NAME", help="The kind of host. It alone is the environment.")
@click.option("--suite", metavar="NAME", help="Keeps these benchmarks from their namesakes.")
@click.option("--variant", metavar="NAME", help="One of several builds of the revision.")
@click.option("--branch", metavar="NAME", help="The branch that the revision is on.")
@click.option("--observed-at", metavar="TIME", help="When it was measured, in ISO 8601.")
@click.option("--unit", metavar="UNIT", help="For values that have none, such as ms or GB/s.")
@click.option("--better", metavar="[PATTERN=]lower|higher", multiple=True, help="The direction.")
@click.option("--protocol", metavar="FILE|REV", help="A BenchmarkProtocol for the runs.")
@click.option("--environment", metavar="FILE|REV", help="An ExecutionEnvironment for the runs.")
@click.option("--like", metavar="RUN", help="Join this run's group, if the file agrees with it.")
@click.option("--select", metavar="PATTERN", help="With --like, the result that is meant.")
@click.option("--hardware", metavar="NAME", help="A serving run's accelerators: '8x NVIDIA H100'.")
@click.option("--model", metavar="NAME", help="The model of a serving run whose file names none.")
@click.option("--dataset", metavar="NAME", help="The prompts of a serving run, likewise.")
@click.option("--keep-file/--no-file", help="Keep the file too, which a push then publishes.")
@click.option("--dry-run", is_flag=True, help="Say what would be added, and store nothing.")
@options.json_flag
def import_command(paths: tuple[str, ...], dry_run: bool, as_json: bool, **settings: Any) -> None:
    """Make runs of a benchmark tool's output.

    PATH is a file, a folder or -. The format is detected: those of Go, Rust, C++, Python, Java,
    .NET, JavaScript, Julia and other languages' tools, GPU kernel and serving benchmarks, CSV, and
    github-action-benchmark's data.js, comment or custom JSON. What the options leave open comes
    from the file, and then from the git checkout.

    \b
    Example:
      kstore import fixtures/results/before.txt --project codec --revision v1.0 --testbed ci
    """
    done = store().import_results(
        *options.sources(paths), checkout=".", dry_run=dry_run, **settings
    )
    if as_json:
        output.print_json(done)
    else:
        one = len(done.revisions) == 1
        revisions = done.revisions[0] if one else count(len(done.revisions), "revision")
        of = f" of {revisions}" if done.revisions else ""
        others = {
            "already there": done.existing,
            "failed": done.failed,
            "repeated in the input": done.repeats,
            "skipped": done.skipped - done.repeats,
        }
        output.say(
            f"{'Would add' if dry_run else 'Added'} {count(done.added, 'run')}{of} "
            f"({done.format})" + "".join(f", {n:,} {word}" for word, n in others.items() if n) + "."
        )
        chosen = {
            "project": done.projects,
            "revision": done.revisions,
            "branch": done.branches,
            "testbed": done.testbeds,
        }
        if done.revisions:
            filed = ", ".join(f"{name} {_some(values)}" for name, values in chosen.items())
            output.say(f"Filed under {filed}.")
        if done.placements:
            output.say_all(_landings(done.placements, is_joining=bool(settings["like"])))
    for problem in done.problems[:_MOST_PROBLEMS]:
        output.note(f"warning: {problem}")
    if done.problems[_MOST_PROBLEMS:]:
        output.note(f"warning: and {len(done.problems) - _MOST_PROBLEMS:,} more; --json lists all")
    for note in done.notes:
        output.note(f"note: {note}")


def _landings(placements: Sequence["kstore.Placement"], is_joining: bool) -> Iterator[str]:
    """A second testbed is usual in CI, so it gets one line, and no ranks."""
    from kstore_cli.run_columns import placement_lines

    differences = dict.fromkeys(line for placement in placements for line in placement.differences)
    if not is_joining and all(line.startswith("environment ") for line in differences):
        fields = "; ".join(line.removeprefix("environment ") for line in list(differences)[:3])
        yield f"The testbed is new for these benchmarks, so they start new groups ({fields})."
        return
    for placement in placements:
        yield from placement_lines(placement)


def _some(names: tuple[str, ...]) -> str:
    if len(names) > 2:
        return f"{names[-1]} and {len(names) - 1:,} more"
    return " and ".join(names) or "(none)"
