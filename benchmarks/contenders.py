"""The same jobs for kstore and for git, each in a folder of its own."""

import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import orjson
from manifests import Manifest
from timing import Command, Cost, run

import kstore


def _fresh(path: Path) -> Path:
    shutil.rmtree(path, ignore_errors=True)
    return path


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


class Kstore:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._input, self.store, self._clone = (
            folder / n for n in ("input.jsonl", "store", "clone")
        )

    def command(self, *arguments: str | Path, store: Path | None = None) -> Command:
        return [
            Path(sys.executable).with_name("kstore"),
            "--store",
            store or self.store,
            *arguments,
        ]

    def prepare(self, manifests: Iterable[Manifest]) -> None:
        with self._input.open("wb") as file:
            file.writelines(orjson.dumps(manifest) + b"\n" for manifest in manifests)

    def prepared(self) -> Iterator[Manifest]:
        with self._input.open("rb") as file:
            yield from map(orjson.loads, file)

    def load(self) -> Cost:
        run(self.command("init", _fresh(self.store)))
        return run(self.command("add", self._input))

    def add(self, manifests: list[Manifest]) -> Cost:
        self.prepare(manifests)
        return run(self.command("add", self._input))

    def clone(self) -> Cost:
        return run(self.command("clone", self.store, _fresh(self._clone)))

    def pull(self) -> Cost:
        return run(self.command("pull", store=self._clone))

    def sizes(self) -> tuple[int, int]:
        """Of the packs, and of the whole store."""
        return _size(self.store / "packs"), _size(self.store)


class Git:
    """Holds one file a manifest, `ab/<digest>.json`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._stream, self._tree, self._clone = (folder / n for n in ("stream", "tree", "clone"))

    def command(self, *arguments: str | Path, inside: Path | None = None) -> Command:
        settings = ("user.name=benchmark", "user.email=benchmark@example.org", "gc.auto=0")
        flags = (part for setting in settings for part in ("-c", setting))
        return ["git", "-C", inside or self._tree, *flags, *arguments]

    def prepare(self, manifests: Iterable[Manifest]) -> None:
        with self._stream.open("wb") as stream:
            stream.write(b"commit refs/heads/main\ncommitter b <b@example.org> 0 +0000\ndata 0\n")
            for path, data in map(self._file, manifests):
                stream.write(b"M 644 inline %b\ndata %d\n%b\n" % (path.encode(), len(data), data))

    def load(self) -> Cost:
        run(["git", "init", "-q", "-b", "main", _fresh(self._tree)])
        return run(self.command("fast-import", "--quiet"), stdin=self._stream)

    def check_out(self) -> None:
        run(self.command("reset", "-q", "--hard"), ["sleep", "1"], self.command("status"))

    def add(self, manifests: list[Manifest]) -> Cost:
        files = dict(map(self._file, manifests))
        for path, data in files.items():
            (self._tree / path).parent.mkdir(exist_ok=True)
            (self._tree / path).write_bytes(data)
        return run(self.command("add", *files), self.command("commit", "-q", "-m", "add"))

    def fsck(self) -> Cost:
        return run(self.command("fsck", "--full", "--no-progress"))

    def clone(self) -> Cost:
        return run(self.command("clone", "-q", "--bare", "--no-local", ".", _fresh(self._clone)))

    def pull(self) -> Cost:
        return run(self.command("fetch", "-q", "origin", "main:main", inside=self._clone))

    def size(self) -> int:
        return _size(self._tree / ".git" / "objects" / "pack")

    @staticmethod
    def _file(manifest: Manifest) -> tuple[str, bytes]:
        digest = kstore.manifest_digest(manifest).removeprefix("sha256:")
        return f"{digest[:2]}/{digest}.json", orjson.dumps(manifest)
