"""A real git repository whose benchmark prints the numbers in a file, and takes no time."""

import os
import subprocess
from pathlib import Path

BENCH = ["sh", "bench.sh"]
_SCRIPT = """
echo "$PWD" >> "$BENCH_LOG"
while read -r name value; do echo "Benchmark$name 1 $value ns/op"; done < costs
"""


class Project:
    def __init__(self, top, log):
        self.top, self.log = top, log

    @classmethod
    def create(cls, top, log):
        project = cls(top, log)
        top.mkdir()
        project.git("init", "-q", "-b", "main")
        project.commit({"bench.sh": _SCRIPT, "costs": "A 100\nB 200\n"})
        return project

    def git(self, *arguments):
        command = ["git", "-c", "protocol.file.allow=always", *map(str, arguments)]
        return subprocess.check_output(command, cwd=self.top, text=True).strip()

    def write(self, files):
        for name, text in files.items():
            path = self.top / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_text(text, encoding="utf-8")

    def commit(self, files, message="Change"):
        self.write(files)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def runs(self):
        """The folder of each run of the benchmark, in order."""
        return self.log.read_text().splitlines() if self.log.exists() else []

    def everything(self):
        """Each file with its content and its time, including all of git's own."""
        files = (Path(folder, name) for folder, _, names in os.walk(self.top) for name in names)
        return {
            # Git touches an object that it borrows, to save it from being pruned.
            file: (file.read_bytes(), "objects" in file.parts or file.stat().st_mtime_ns)
            for file in files
        }


def verdicts(comparison):
    return {row.label.removeprefix("Benchmark"): row.verdict for row in comparison.rows}
