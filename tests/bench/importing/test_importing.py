"""Provenance, repeated imports, and the command."""

import json
from hashlib import sha256

import pytest

import kstore
from kstore.bench.formats.results import NOT_TIMED
from tests.support import manifests
from tests.support.importing import custom, data_js, go, values


def only_run(store):
    (row,) = store.query()
    return store.show(row.digest).manifest


def part(store, run, role):
    return store.show(run["spec"][f"{role}Digest"]).manifest


def pytest_output(host="runner-1", cpu="Some CPU @ 2.60GHz", **members):
    machine = {"node": host, "machine": "x86_64", "cpu": {"brand_raw": cpu}}
    row = {"fullname": "test_x", "stats": {"mean": 0.5}}
    return {"machine_info": machine, "benchmarks": [row], **members}


def test_importing_again_adds_nothing_even_if_the_time_came_from_the_clock(store):
    output = go(A=[1, 2], B=3)
    assert store.import_results(output, revision="v1", testbed="ci").added == 2
    before = store.status().fingerprint
    again = store.import_results(output, revision="v1", testbed="ci")
    assert (again.added, again.existing, store.status().fingerprint) == (0, 2, before)
    assert store.import_results(output, revision="v2", testbed="ci").added == 2
    assert store.import_results(output, revision="v1", testbed="gpu").added == 2


def test_a_history_that_has_grown_adds_only_its_new_entries(store):
    entries = [[{"name": "BenchmarkA", "value": n + 1, "unit": "ns/op"}] for n in range(5)]
    store.import_results(data_js(entries[:3]))
    grown = store.import_results(data_js(entries))
    assert (grown.added, grown.existing) == (2, 3)
    assert store.status().variants == 0


def test_the_file_and_the_samples_are_kept(store):
    output = go(A=[3, 1, 2])
    store.import_results(output, keep_file=True)
    run = only_run(store)
    assert store.cat(f"sha256:{sha256(output).hexdigest()}") == output
    samples = store.cat(run["spec"]["evidence"]["rawSamples"]["digest"])
    assert json.loads(samples) == {"unit": "ns", "samples": [3, 1, 2]}


def test_a_new_runner_or_clock_starts_no_group_but_another_processor_does(store):
    store.import_results(pytest_output(), revision="1")
    store.import_results(pytest_output("runner-2", "Some CPU @ 2.80GHz"), revision="2")
    assert store.status().groups == 1
    assert b"runner-2" not in b"".join(store.export())
    store.import_results(pytest_output(cpu="Other CPU"), revision="3")
    assert store.status().groups == 2


def test_a_testbed_alone_decides_the_environment(store):
    for revision, cpu in enumerate(("Some CPU", "Other CPU")):
        store.import_results(pytest_output(cpu=cpu), revision=str(revision), testbed="ci")
    assert store.status().groups == 1


def test_the_checkout_gives_revision_branch_project_and_time(store, project):
    project.git("remote", "add", "origin", "https://user:secret@example.org/team/zip.git")
    head = project.commit()
    store.import_results(go(A=1), checkout=".")
    run = only_run(store)
    revision = part(store, run, "implementation")
    assert revision["spec"] == {
        "project": "zip",
        "commit": head,
        "repository": "https://example.org/team/zip",
    }
    assert revision["metadata"]["labels"]["branch"] == "main"
    assert run["spec"]["observedAt"] == "2026-01-01T00:00:00.000Z"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ("abcdef12", "topic", "2025-05-05")),
        ({"revision": "v2", "branch": "b", "observed_at": "2024-04-04"}, ("v2", "b", "2024-04-04")),
    ],
)
def test_options_go_before_the_file_and_the_file_before_the_checkout(
    store, project, options, expected
):
    project.commit()
    commit = {"id": "abcdef12", "branch": "topic"}
    store.import_results(
        pytest_output(commit_info=commit, datetime="2025-05-05T01:00:00"), checkout=".", **options
    )
    run = only_run(store)
    spec = part(store, run, "implementation")["spec"]
    branch, day = run["metadata"]["labels"]["branch"], run["spec"]["observedAt"][:10]
    assert (spec.get("commit") or spec["version"], branch, day) == expected


def test_a_protocol_and_an_environment_can_be_given(store, tmp_path):
    store.add(manifests.protocol())
    (tmp_path / "host.json").write_text(json.dumps(manifests.environment()))
    store.import_results(go(A=1), protocol="protocol", environment="host.json")
    run = only_run(store)
    assert part(store, run, "protocol") == manifests.protocol()
    assert part(store, run, "environment") == manifests.environment()
    with pytest.raises(kstore.InputError, match="0 manifests of the kind BenchmarkProtocol"):
        store.import_results(go(A=1), protocol="host.json")


def test_one_bad_file_stores_none_of_the_others(store):
    with pytest.raises(kstore.InputError):
        store.import_results(go(A=1), b'{"benchmarks": [{"real_time": 1}]}')
    assert store.status().manifests == 0


def test_a_dry_run_counts_and_stores_nothing(cli, store):
    assert "Would add 2 runs" in cli("import", "-", "--dry-run", stdin=go(A=1, B=2)).stdout
    assert store.status().manifests == 0


def test_bits_are_not_bytes_and_a_negative_time_is_no_value(store):
    rows = custom(a=(2, "Mb/s"), b=(2, "Mbps"), c=(2, "MB/s"), d=(-1, "ms"), e=(-1, "dB"))
    store.import_results(rows, revision="v1", better="lower")
    assert values(store) == {
        ("a", "bits_s"): 2e6,
        ("b", "bits_s"): 2e6,
        ("c", "bytes_s"): 2e6,
        ("d", None): NOT_TIMED,
        ("e", "d_b"): -1,
    }


def test_a_testbed_is_shown_by_its_name_alone(store, cli):
    store.import_results(go(A=1), revision="v1", testbed="ci")
    shown = cli("show", store.query()[0].digest).stdout
    assert "Environment\n  hardware  ci\n" in shown


def test_repeats_are_told_apart_from_what_was_left_out(cli, tmp_path):
    history = data_js([[{"name": "a", "unit": "ns", "value": 1}]])
    (tmp_path / "copy.js").write_bytes(history)
    assert (
        "(gab-datajs), 1 repeated in the input."
        in cli("import", "-", "copy.js", stdin=history).stdout
    )


def test_a_line_that_does_not_parse_is_reported_with_its_place(cli, store, tmp_path):
    (tmp_path / "out.txt").write_bytes(go(A=1, B="1.2.3 ns/op\x1b[2J\x07"))
    outcome = cli("import", "out.txt", "--revision", "v1", "--json")
    counts = {key: outcome.json[key] for key in ("format", "added", "existing", "skipped")}
    assert counts == {"format": "go", "added": 1, "existing": 0, "skipped": 1}
    assert outcome.stderr.startswith("warning: out.txt:2: looks like a result")
    assert "\x07" not in outcome.stderr
    assert values(store) == {("BenchmarkA-4", "ns"): 1}


def test_a_file_without_results_exits_with_2(cli):
    assert "no results" in cli("import", "-", stdin=b"goos: linux\n", code=2).stderr


def test_an_import_says_what_it_filed_the_runs_under(cli):
    options = ("--project", "zip", "--revision", "v1", "--branch", "next", "--testbed", "ci")
    said = cli("import", "-", *options, stdin=go(A=1)).stdout
    assert "Filed under project zip, revision v1, branch next, testbed ci." in said


def test_a_history_gives_each_commit_its_time_and_subject(store):
    commit = {"id": "abcdef12", "timestamp": "2025-01-02T03:04:05Z", "message": "Fix it\n\nWhy"}
    rows = [{"name": "a", "value": 1, "unit": "ns"}]
    store.import_results({"entries": {"B": [{"commit": commit, "date": 1.8e12, "benches": rows}]}})
    labels = part(store, only_run(store), "implementation")["metadata"]["labels"]
    assert labels == {"committed_at": "2025-01-02T03:04:05.000Z", "subject": "Fix it"}


def test_without_its_file_an_import_keeps_the_samples_and_is_still_known_again(cli, store):
    output = go(A=[3, 1, 2])
    for added in (1, 0):
        assert cli("import", "-", "--no-file", "--json", stdin=output).json["added"] == added
    assert store.cat(only_run(store)["spec"]["evidence"]["rawSamples"]["digest"])
    assert store.verify().ok
    with pytest.raises(kstore.NotFoundError):
        store.cat(f"sha256:{sha256(output).hexdigest()}")


def test_the_library_looks_at_no_checkout_unless_it_is_given_one(store, project, monkeypatch):
    head = project.commit()
    given = store.record("a", 1, "ms", checkout=project.folder)
    assert (
        head
        in store.cat(store.show(given.digest).manifest["spec"]["implementationDigest"]).decode()
    )

    (project.folder / "kstore.toml").write_text("not = [toml", encoding="utf-8")
    monkeypatch.setenv("GITHUB_REF_NAME", "topic")
    monkeypatch.setattr("subprocess.Popen", lambda *_, **__: pytest.fail("a process was started"))
    done = store.import_results(go(A=1))
    assert (done.projects, done.revisions, done.branches) == (("default",), ("unversioned",), ())
    assert store.record("b", 1, "ms").rank == 1


@pytest.mark.parametrize(
    ("remote", "name"),
    [
        ("alice@nas:repo", "repo"),
        ("nas:repo.git", "repo"),
        ("alice@[::1]:repo", "repo"),
        ("ssh://alice@nas:22/srv/repo.git/", "repo"),
        ("ssh://alice@nas", "codec"),
        ("alice@nas:", "codec"),
    ],
)
def test_a_projects_name_holds_no_user_or_host(store, project, remote, name):
    project.commit()
    project.git("remote", "add", "origin", remote)
    assert store.import_results(go(A=1), checkout=".").projects == (name,)


@pytest.mark.parametrize("remote", ["alice@nas:repo", "nas:repo"])
def test_a_series_that_was_named_after_a_whole_remote_continues(store, project, remote):
    project.git("remote", "add", "origin", remote)
    for time, name in ((1, remote), (2, remote), (3, None)):
        project.commit()
        store.import_results(go(A=time), checkout=".", project=name)
    (series,) = store.history()
    assert (series.project, [point.value for point in series.points]) == ("repo", [1, 2, 3])


def test_projects_that_only_look_like_a_remote_and_its_name_stay_apart(store, project):
    for _ in range(2):
        project.commit()
        for name in ("lib:core", "core"):
            store.import_results(go(A=1), checkout=".", project=name)
    assert {series.project for series in store.history()} == {"lib:core", "core"}


def test_a_harness_is_advised_in_pythons_spelling(store, project, caplog):
    (project.folder / "code.py").write_text("1", encoding="utf-8")
    project.git("add", ".")
    head = project.commit()
    (project.folder / "code.py").write_text("2", encoding="utf-8")
    store.record("a", 1, "points", better="unknown", checkout=".")
    (warning,) = caplog.messages
    assert f'`revision="{head[:7]}' in warning
