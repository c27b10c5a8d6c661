"""Decides what a command that runs a stranger's code may see, and has bubblewrap enforce that.

The command starts in an empty file system in memory, which is its scratch space. The paths that it
may see are added to that, read-only and at their usual places, so its arguments keep their meaning.
"""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kstore.core.model.errors import InputError, abridge
from kstore.core.system.processes import SECRET_PREFIXES, Finished, Launch, run_commands

MOST_PROCESSES = 1000

_VARIABLES = (
    *("PATH", "LANG", "LC_ALL", "TZ", "LD_LIBRARY_PATH", "OMP_NUM_THREADS", "CUDA_HOME"),
    *("CUDA_DEVICE_ORDER", "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
    # These are the ones without which programs do not work on Windows.
    *("SYSTEMROOT", "WINDIR", "COMSPEC", "PATHEXT", "TEMP", "TMP"),
)
_SCRATCH = Path("/tmp")

# These are patterns below the root. Most of /etc and /opt is left out, since secrets live there.
_SYSTEM = (
    *("usr", "bin", "sbin", "lib", "lib32", "lib64", "nix/store", "sys/devices/system"),
    *("etc/alternatives", "etc/ld.so.*", "etc/localtime", "etc/OpenCL", "etc/java-*"),
    *("opt/cuda*", "opt/nvidia", "opt/rocm*", "opt/amdgpu", "opt/intel"),
)
_FOR_NETWORK = (
    *("etc/hosts", "etc/resolv.conf", "etc/nsswitch.conf"),
    *("etc/ssl/certs", "etc/ssl/cert.pem", "etc/pki/ca-trust", "etc/pki/tls/certs"),
)
_GPU_DEVICES = ("dev/nvidia*", "dev/kfd", "dev/dri/renderD*", "dev/dxg")

_PYTHON_NAME = r"(python|pypy)[0-9.]*t?"
_WHERE_PYTHON_IS = (
    "import sys; print(sys.executable, sys.prefix, sys.base_prefix,"
    " *(path for path in sys.path if path.endswith('-packages')), sep='\\n')"
)
_STARTING_SECONDS = 60


class Access(NamedTuple):
    """How the user has widened what a command may see."""

    mount: Sequence[str | os.PathLike[str]] = ()
    env: Sequence[str] = ()
    network: bool = False
    sandbox: bool = True

    @property
    def isolation(self) -> str:
        """The name that a signed statement gives to this access."""
        if not self.sandbox:
            return "none"
        return "bubblewrap+network" if self.network else "bubblewrap"


class Sandbox:
    """Runs one command any number of times, each in a new sandbox.

    Making one raises `InputError` if the command could never start. The `hidden` files and folders
    stay out of sight even inside a folder that the command sees.
    """

    def __init__(self, command: Sequence[str], access: Access, hidden: Iterable[Path]) -> None:
        if not command:
            raise InputError("the command is empty")
        self._command, self._variables = command, _passed_variables(access.env)
        self._bubblewrap: list[str] = []
        if access.sandbox:
            self._prepare(access, [path.resolve() for path in hidden])
        if shutil.which(command[0]) is None:
            raise InputError(f"{abridge(command[0])}: No such file, or not a program")

    def run(self, inputs: Path, variables: Mapping[str, str], timeout: float | None) -> Finished:
        """Runs the command, which also gets `variables`, and may read the folder `inputs`."""
        if not self._bubblewrap:
            return _run(self._command, self._variables | dict(variables), timeout)
        words = [*self._bubblewrap, "--ro-bind", str(inputs), str(inputs), "--", *self._command]
        return _run(words, self._variables | dict(variables), timeout)

    def _prepare(self, access: Access, hidden: list[Path]) -> None:
        bubblewrap = shutil.which("bwrap") if sys.platform == "linux" else None
        if bubblewrap is None:
            lack = "bubblewrap is not installed" if sys.platform == "linux" else "this is not Linux"
            raise _no_sandbox(lack)
        named = [*_named_paths(self._command), *map(_mounted, access.mount)]
        programs = {found for word in self._command if (found := _program(word))}
        programs.update(path for path in named if _program(str(path)))
        installed = [path for program in programs for path in self._installation(program)]
        devices = _matching(_GPU_DEVICES)
        # A GPU's driver reads much of /sys.
        system = _matching([*_SYSTEM, *_FOR_NETWORK * access.network, *["sys"] * bool(devices)])
        shown = [path for path in (*named, *installed) if _may_show(path, hidden)]
        self._variables |= {"HOME": str(_SCRATCH), "TMPDIR": str(_SCRATCH), "USER": "sandbox"}
        self._bubblewrap = [
            bubblewrap,
            *("--unshare-all", *["--share-net"] * access.network, "--hostname", "sandbox"),
            *("--cap-drop", "ALL", "--die-with-parent"),
            *("--proc", "/proc", "--dev", "/dev", "--dir", str(_SCRATCH)),
            *(word for device in devices for word in ("--dev-bind", str(device), str(device))),
            *_file_system([*system, *shown], [*hidden, _home()]),
            *("--dir", str(Path.cwd()), "--chdir", str(Path.cwd())),
        ]
        trial = _run([*self._bubblewrap, "--", "/bin/sh", "-c", ":"], {}, _STARTING_SECONDS)
        if trial.failure:
            raise _no_sandbox(trial.stderr.decode(errors="replace").strip() or trial.failure)

    def _installation(self, program: Path) -> Iterator[Path]:
        """Yields a program, and what it needs of the place where it is installed."""
        yield program
        if re.fullmatch(_PYTHON_NAME, program.name):
            yield from self._python_installation(program)
            return
        real = program.resolve()
        if real.parent.name == "bin" and real.parent.parent != _home():
            yield from real.parent.parent.glob("lib*")
        for interpreter in _interpreters(real):
            if interpreter.resolve() != real:
                yield from self._installation(interpreter)

    def _python_installation(self, program: Path) -> list[Path]:
        """Asks the interpreter, which alone knows its virtual environment and its packages."""
        (asked,) = run_commands(
            [Launch([str(program), "-I", "-c", _WHERE_PYTHON_IS])], _STARTING_SECONDS
        )
        paths = [Path(os.fsdecode(line)) for line in asked.stdout.splitlines()]
        if paths and paths[0].parent != program.parent:
            # The program is a version manager's shim, which cannot work without the home folder.
            search = self._variables.get("PATH", os.defpath)
            self._variables["PATH"] = f"{paths[0].parent}{os.pathsep}{search}"
        return [path for path in paths if path.exists()]


def _no_sandbox(cause: str) -> InputError:
    return InputError(
        f"no sandbox can start here ({abridge(cause, 300)}), so nothing was run; give "
        "--no-sandbox if the command isolates itself, as `docker run` does, or runs only code "
        "that you trust"
    )


def _passed_variables(names: Sequence[str]) -> dict[str, str]:
    for name in names:
        if name.startswith(SECRET_PREFIXES):
            raise InputError("--env cannot pass kstore's own keys and tokens to a command")
        if name not in os.environ:
            # What follows an equals sign may be a secret.
            raise InputError(
                f"--env takes the name of a variable that is set, and "
                f"{abridge(name.partition('=')[0])} is {'given a value' if '=' in name else 'not'}"
            )
    return {name: os.environ[name] for name in (*_VARIABLES, *names) if name in os.environ}


def _run(words: Sequence[str], variables: Mapping[str, str], timeout: float | None) -> Finished:
    """Cuts the variables of bubblewrap itself, since the command can read those too."""
    only = {**dict.fromkeys(os.environ), **variables}
    (finished,) = run_commands([Launch(words, None, only, check=_too_many_processes)], timeout)
    return finished


def _too_many_processes(bubblewrap: int) -> str | None:
    """Counts the entries of the sandbox's own /proc, which lists no process outside it."""
    with suppress(OSError, IndexError):
        first = Path(f"/proc/{bubblewrap}/task/{bubblewrap}/children").read_text().split()[0]
        inside = Path(f"/proc/{first}/root/proc")
        is_its_own = inside.stat().st_dev != Path("/proc").stat().st_dev
        if is_its_own and sum(entry.name.isdigit() for entry in inside.iterdir()) > MOST_PROCESSES:
            return f"started more than {MOST_PROCESSES:,} processes"
    return None


def _named_paths(command: Sequence[str]) -> Iterator[Path]:
    """Yields the files and folders that a command's words name, also as in `--input=PATH`."""
    for word in command:
        for name in {word, word.partition("=")[2]}:
            # Unlike Path's methods, these take a word that is too long to be a path.
            if os.path.isfile(name) or os.path.isdir(name):  # noqa: PTH112, PTH113
                yield Path(name).absolute()


def _mounted(given: str | os.PathLike[str]) -> Path:
    path = Path(given).absolute()
    if not os.path.exists(path):  # noqa: PTH110
        raise InputError(f"--mount {abridge(os.fspath(given), 200)}: No such file or directory")
    if not _may_show(path, ()):
        raise InputError(
            f"--mount {abridge(os.fspath(given), 200)}: the home folder, /tmp, /dev and /proc "
            "stay out of the sandbox; mount only the files or folders that the command needs"
        )
    return path


def _may_show(path: Path, hidden: Iterable[Path]) -> bool:
    """Keeps out what would uncover a home folder, or replace one of the sandbox's own folders."""
    real = path.resolve()
    is_too_wide = _home().is_relative_to(real) or _SCRATCH.is_relative_to(real)
    # Outside the sandbox, /dev/stdout leads to the runner's own log.
    return not (is_too_wide or _is_inside(real, hidden) or _is_special(real) or _is_special(path))


def _is_special(path: Path) -> bool:
    """Tells whether the path is in /dev or /proc, of which the sandbox has its own."""
    return _is_inside(path, [Path("/dev"), Path("/proc")]) and Path("/dev/shm") not in path.parents


def _program(word: str) -> Path | None:
    found = None if "\0" in word else shutil.which(word)
    return Path(found).absolute() if found else None


def _interpreters(script: Path) -> Iterator[Path]:
    """Yields the programs in a script's `#!` line, such as `env` and `python3`."""
    line = b""
    with suppress(OSError), script.open("rb") as file:
        line = file.readline(256)
    if line.startswith(b"#!"):
        yield from filter(None, map(_program, os.fsdecode(line[2:]).split()))


def _file_system(shown: Sequence[Path], hidden: Sequence[Path]) -> Iterator[str]:
    """Yields bubblewrap's arguments that show some paths, and cover hidden ones inside those.

    Only real paths are mounted, so that no link can lead around a cover. The links on the way to
    them are made again.
    """
    real, covered = {path.resolve() for path in shown}, {path for path in hidden if path.exists()}
    is_seen: dict[Path, bool] = {}

    def lies_in_sight(path: Path) -> bool:
        return next((is_seen[folder] for folder in path.parents if folder in is_seen), False)

    # A folder sorts before what it holds.
    for path in sorted(real | covered):
        is_seen[path] = path not in covered
        if is_seen[path] == lies_in_sight(path):
            continue
        if is_seen[path]:
            yield from ("--ro-bind", str(path), str(path))
        elif path.is_dir():
            yield from ("--tmpfs", str(path))
        else:
            yield from ("--ro-bind", os.devnull, str(path))
    for link in sorted({link for path in shown for link in _links_on_the_way(path)}):
        if not lies_in_sight(link) and not _is_special(link):
            yield from ("--symlink", str(link.readlink()), str(link))


def _links_on_the_way(path: Path) -> Iterator[Path]:
    for step in (path, *path.parents):
        if step.is_symlink():
            folder = step.parent.resolve()
            yield folder / step.name
            yield from _links_on_the_way(folder / step.readlink())


def _matching(patterns: Iterable[str]) -> list[Path]:
    return [path for pattern in patterns for path in Path("/").glob(pattern) if path.exists()]


def _is_inside(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def _home() -> Path:
    return Path(os.path.expanduser("~")).resolve()  # noqa: PTH111
