"""Runs the `kstore` program."""

import json
import os
import subprocess
import sys
from typing import NamedTuple

from click.testing import CliRunner

from kstore_cli.group import cli

KSTORE = [sys.executable, "-m", "kstore_cli"]


class Outcome(NamedTuple):
    code: int
    stdout_bytes: bytes
    stderr: str

    @property
    def stdout(self):
        return self.stdout_bytes.decode().replace(os.linesep, "\n")

    @property
    def json(self):
        return json.loads(self.stdout_bytes)


class Program:
    """Call it with arguments. The exit code must be `code`, unless that is None."""

    def __init__(self, store_path):
        self.store_path = store_path

    def __call__(self, *arguments, code=0, stdin=None, env=None):
        """Runs in this process, which is quick."""
        variables = {"KSTORE_DIR": str(self.store_path), **(env or {})}
        result = CliRunner().invoke(
            cli, list(map(str, arguments)), stdin, variables, catch_exceptions=False
        )
        return _expecting(code, Outcome(result.exit_code, result.stdout_bytes, result.stderr))

    def json(self, *arguments, **settings):
        return self(*arguments, "--json", **settings).json

    def process(self, *arguments, code=0, stdin=b"", env=None, cwd=None):
        """Runs as a process of its own."""
        variables = {**os.environ, "KSTORE_DIR": str(self.store_path), **(env or {})}
        command = [*KSTORE, *map(str, arguments)]
        done = subprocess.run(command, input=stdin, capture_output=True, env=variables, cwd=cwd)
        return _expecting(code, Outcome(done.returncode, done.stdout, done.stderr.decode()))


def _expecting(code, outcome):
    assert code in (None, outcome.code), (
        f"exit {outcome.code}\n{outcome.stderr}{outcome.stdout_bytes[:2000]}"
    )
    return outcome
