"""Runs the `build` and the `command` of `kstore.toml` in the checkout."""

import os
from collections.abc import Sequence
from pathlib import Path

from kstore.importers.files import ResultFile, result_files
from kstore.model.errors import InputError, abridge
from kstore.rules.settings import Settings
from kstore.system.commands import CommandError, Launch, run_commands
from kstore.system.processes import shell_line

_OUT = "{out}"
_LINES_SHOWN = 30


def run_benchmarks(
    settings: Settings, top: Path, scratch: Path, hidden_variables: Sequence[str]
) -> list[Path]:
    """Gives the files that hold what the command printed, or wrote to `{out}`."""
    if not settings.command:
        raise InputError(
            f"there are no results: name their files, or set `command` in {settings.file}"
        )
    if settings.build:
        _run(settings.build, top, hidden_variables)
    out = scratch / "results.json"
    printed = _run(settings.command.replace(_OUT, shell_line([str(out)])), top, hidden_variables)
    outputs = [ResultFile(printed, "output")] if printed.strip() else []
    if _OUT in settings.command:
        outputs = list(result_files(out)) if out.exists() else []
    if not outputs:
        raise CommandError(f"`{abridge(settings.command, 200)}` gave no results")
    paths = [scratch / f"{n}-{Path(output.label).name}" for n, output in enumerate(outputs, 1)]
    for path, output in zip(paths, outputs, strict=True):
        # Some tools name benchmarks by absolute paths, which differ from runner to runner.
        path.write_bytes(output.data.replace(os.fsencode(top), b"."))
    return paths


def _run(command: str, top: Path, hidden_variables: Sequence[str]) -> bytes:
    launch = Launch(command, top, dict.fromkeys(hidden_variables), shows_stderr=True)
    (finished,) = run_commands([launch])
    if finished.failure:
        last = finished.stdout[-20_000:].decode(errors="replace").splitlines()[-_LINES_SHOWN:]
        lines = (f"  {abridge(line.expandtabs(4), 500)}" for line in last)
        raise CommandError("\n".join([f"`{abridge(command, 200)}` {finished.failure}", *lines]))
    return finished.stdout
