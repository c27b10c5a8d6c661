"""With default settings, no secret reaches a mirror or its pages, and a purged one stays out."""

import json
import subprocess
import sys
from contextlib import chdir

import pytest

import kstore
from kstore.core.model.digests import digest_of
from kstore.core.model.kinds import BLOB
from tests.bench.ci.project import USUAL, results
from tests.bench.formats.personal import personal_files
from tests.support.git_hosts import git

SECRET = "hunter2xyzzy"
SITE = 'mirror = "git+origin#gh-pages"\nsite = true\n'


def objects_of(mirror, folder):
    """Gives the bytes of every object, since packs are compressed."""
    with kstore.Store.clone(mirror, folder) as copy:
        return copy._repository.read(
            lambda view: b"\n".join(
                b"".join(view.blob_chunks(own)) if own.kind == BLOB else view.data(own)
                for own in view.objects.every()
            )
        )


def git_objects(origin):
    """Gives every commit, tree and file that the repository has ever had."""
    command = ["git", "-C", str(origin), "cat-file", "--batch-all-objects", "--batch"]
    return subprocess.run(command, capture_output=True, check=True).stdout


def test_a_planted_secret_is_in_no_object_page_or_commit(project, cli, tmp_path, monkeypatch):
    home = tmp_path / f"home-of-{SECRET}"
    home.mkdir()
    for name, value in {"API_TOKEN": SECRET, "HOSTNAME": SECRET, "USER": SECRET}.items():
        monkeypatch.setenv(name, value)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    monkeypatch.setattr("platform.node", lambda: SECRET)
    monkeypatch.setattr("socket.gethostname", lambda: SECRET)
    files = personal_files(f"{SECRET}-laptop", home.as_posix())
    files["go"] = f"connecting with {SECRET}\nBenchmarkFromTheLog-8 100 5.0 ns/op\n".encode()
    for name, data in files.items():
        (home / name).write_bytes(data)
    script = home / "bench.py"
    printed = results({f"{home.as_posix()}/zip": 5})
    script.write_text(f"print({printed!r})", encoding="utf-8")
    job = project.push(kstore=SITE)
    mirror = f"git+{project.url}#gh-pages"

    with chdir(project.work):
        cli("import", *(home / name for name in files), "--hardware", "1x H100")
        for flags in ([], ["--time", "--build", f"echo {SECRET}"]):
            options = ("--rounds", 2, "--better", "lower", *flags)
            command = (sys.executable, script, f"--token={SECRET}")
            cli("bench", "HEAD", "HEAD", *options, "--", *command, code=None)
        cli("push", mirror)
        cli("site", tmp_path / "site")
    own = [home / name for name in files if name not in ("asv", "vllm")]
    assert project.run(job, "--json", files=own).json["pagesPublished"]

    pages = [path for path in (tmp_path / "site").rglob("*") if path.is_file()]
    published = {
        "objects": objects_of(mirror, tmp_path / "one"),
        "the site's objects": objects_of(tmp_path / "site", tmp_path / "two"),
        "pages": b"".join(path.name.encode() + path.read_bytes() for path in pages),
        "commits": git_objects(project.origin),
    }
    assert published["objects"].count(b'"headFirst"') == 2
    for place, data in published.items():
        assert b"FromTheLog" in data, place
        assert SECRET.encode() not in data, place


def test_pairs_tell_commands_apart_by_their_digests(project, store):
    project.push()
    command = "echo " + SECRET
    (row,) = store.bench("HEAD", command=command, time=True, rounds=2, checkout=project.work).rows
    evidence = store.show(row.head_run).manifest["spec"]["evidence"]
    pairs = store.cat(evidence["rawSamples"]["digest"])
    assert json.loads(pairs)["command"] == digest_of(command.encode())
    assert SECRET.encode() not in pairs
    assert row.benchmark == command


@pytest.mark.parametrize("trusts", [False, True], ids=["rootless", "trusting"])
@pytest.mark.parametrize("value", [7, 8], ids=["same-value", "new-value"])
def test_a_purged_name_does_not_return_when_its_job_runs_again(project, tmp_path, trusts, value):
    root, mirror = kstore.PrivateKey.generate(), f"git+{project.url}#gh-pages"
    options = ["--trust", root.public.line] * trusts
    job = project.push({**USUAL, SECRET: 7}, kstore=SITE)
    project.run(job, *options)
    with kstore.Store.clone(mirror, tmp_path / "copy", trust=[root.public]) as copy:
        copy.purge(containing=SECRET, reason="a token", key=root)
        copy.push()
    again = tmp_path / "again.json"
    again.write_text(results({**USUAL, SECRET: value}), encoding="utf-8")

    assert project.run(job._replace(attempt=2), *options, "--json", files=[again]).json[
        "pagesPublished"
    ]

    git(tmp_path, "clone", "--quiet", "--branch=gh-pages", project.origin, "pages")
    pages = b"".join(p.read_bytes() for p in (tmp_path / "pages").rglob("*") if p.is_file())
    for data in (pages, objects_of(mirror, tmp_path / "reader")):
        assert b"Decode" in data
        assert SECRET.encode() not in data
