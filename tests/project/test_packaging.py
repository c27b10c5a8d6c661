"""Each way to install gives a working program outside the checkout."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import FIXTURES, REPOSITORY

_SOURCES = ("kstore", "cli", "pyproject.toml", "README.md", ".gitignore")


def _run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def _built(folder, pattern, *flags):
    _run(sys.executable, "-m", "build", *flags, "--outdir", folder, REPOSITORY, cwd=folder)
    return next(folder.glob(pattern))


def _git_url(folder):
    clone = folder / "clone"
    clone.mkdir()
    for name in _SOURCES:
        (shutil.copytree if (REPOSITORY / name).is_dir() else shutil.copy)(
            REPOSITORY / name, clone / name
        )
    identity = [
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.org",
        "-c",
        "commit.gpgsign=false",
    ]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Test"]):
        _run("git", *arguments, cwd=clone)
    return f"git+{clone.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize(
    "package",
    [
        lambda folder: _built(folder, "*.whl", "--wheel"),
        lambda folder: _built(folder, "*.tar.gz", "--sdist"),
        _git_url,
    ],
    ids=["wheel", "source", "git"],
)
def test_an_installed_package_works(tmp_path, package):
    programs = tmp_path / "venv" / "bin"
    _run(sys.executable, "-m", "venv", "--without-pip", programs.parent, cwd=tmp_path)
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    _run(
        *pip,
        "install",
        "--no-compile",
        "-c",
        REPOSITORY / "constraints.txt",
        package(tmp_path),
        cwd=tmp_path,
    )
    work = tmp_path / "work"
    work.mkdir()

    def kstore(*arguments):
        return _run(programs / "kstore", *arguments, cwd=work)

    kstore("init")
    assert "Added 16" in kstore("add", FIXTURES / "leaderboard")
    assert "18.4 µs" in kstore("show", "rmsnorm-triton")
    assert "OK" in kstore("verify")
    kstore("site", "public")
    assert "rmsnorm" in (work / "public" / "index.html").read_text(encoding="utf-8").lower()
    assert "serve" in kstore("--help")
    (installed,) = programs.parent.glob("lib/*/site-packages")
    assert (installed / "kstore" / "py.typed").exists()
    assert not {"cli", "tests", "spec"} & {path.name for path in installed.iterdir()}


def test_windows_can_check_out_every_file():
    # The hidden folders at the top hold git's own files, virtual environments and caches.
    folders = REPOSITORY.glob("[!.]*")
    paths = [path for folder in folders for path in (folder, *folder.rglob("*"))]
    assert [path for path in paths if re.search(r'[<>:"|?*\\]|[. ]$', path.name)] == []
