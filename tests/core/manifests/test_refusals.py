"""Bad input gets a message with file, line and field, and leaves the store as it was."""

import gzip
import json

import pytest
import zstandard

import kstore
from tests.support import manifests as make

_GOOD = json.dumps(make.run("good", 5))
_PRETTY = json.dumps(make.run(), indent=2)
_STATUS_LINE = _PRETTY[: _PRETTY.index('"status"')].count("\n") + 1
_LAUGHS = (
    "a0: &a0 ["
    + "lol, " * 9
    + "]\n"
    + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
)


def _status_as(text):
    return _PRETTY.replace('"status": "passed"', text)


_BAD = {
    "empty.json": ("", "empty.json:1: the file is empty"),
    "comments.yaml": ("# nothing\n", "comments.yaml:1: the file is empty"),
    "cut.json": (
        _PRETTY[: _PRETTY.index("passed")],
        f"cut.json:{_STATUS_LINE}: spec.status: not valid JSON: it ends",
    ),
    "twice.json": (
        _status_as('"status": "passed", "status": "timeout"'),
        f"twice.json:{_STATUS_LINE}: spec.status: duplicate key",
    ),
    "surrogate.json": (
        _status_as('"status": "\\udc00"'),
        f"surrogate.json:{_STATUS_LINE}: spec.status: text holds a lone",
    ),
    "field.json": (
        _status_as('"status": "passed", "extra": 1'),
        f"field.json:{_STATUS_LINE}: spec.extra: unknown field",
    ),
    "nan.json": (_status_as('"status": NaN'), f"nan.json:{_STATUS_LINE}: spec.status: NaN"),
    "big.jsonl": (
        f"{_GOOD}\n" + _GOOD.replace(": 5", ": 9007199254740993"),
        "big.jsonl:2: spec.timing.latencyNs.median: a double cannot",
    ),
    "kind.jsonl": (
        f"{_GOOD}\n\n" + _GOOD.replace("BenchmarkRun", "Pod"),
        "kind.jsonl:3: kind: unknown kind 'Pod'",
    ),
    "deep.json": (
        '{"kind":"BenchmarkRun","spec":' + "[" * 70 + "]" * 70 + "}",
        "more than 64 levels",
    ),
    "tag.yaml": (
        "kind: X\nspec:\n  a: !!python/object:os.system x\n",
        "tag.yaml:3: spec.a: YAML tags are not allowed",
    ),
    "twice.yaml": ("kind: X\nkind: Y\n", "twice.yaml:2: kind: duplicate key"),
    "laughs.yaml": (_LAUGHS, "aliases expand past the limit of 1 MiB"),
    "tool.json": ('{"benchmarks": []}', "use `kstore import`"),
    "latin1.json": (
        _PRETTY.replace("passed", "é").encode("latin-1"),
        f"latin1.json:{_STATUS_LINE}: not UTF-8",
    ),
    "unmarked.json": (_GOOD.encode("utf-16-le"), "unmarked.json:1: not UTF-8"),
    "bent.jsonl.zst": (b"\x28\xb5\x2f\xfd" + b"\xff" * 40, "the compressed data is damaged"),
    "cut.jsonl.gz": (
        gzip.compress(_GOOD.encode())[:-9],
        "cut.jsonl.gz: the compressed data ends too early",
    ),
    "cut.jsonl.zst": (
        zstandard.compress(_GOOD.encode())[:-3],
        "cut.jsonl.zst: the compressed data ends too early",
    ),
}


def _files(store):
    return {
        path: path.read_bytes() for path in [store.path / "head", *(store.path / "packs").iterdir()]
    }


@pytest.mark.parametrize("name", _BAD)
def test_a_bad_file_is_refused_with_its_place(cli, store, tmp_path, name):
    content, message = _BAD[name]
    (tmp_path / "good.json").write_text(_GOOD)
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    store.add(make.setup())
    before = _files(store)
    assert message in cli("add", tmp_path / "good.json", tmp_path / name, code=2).stderr
    assert message in cli("validate", tmp_path / name, code=1).stdout
    assert _files(store) == before
    assert store.log() == []


@pytest.mark.parametrize("workers", [0, 2])
def test_one_bad_line_at_the_end_of_a_large_file_stores_nothing(store, tmp_path, workers):
    line = _GOOD.replace(": 5", ": %d") + "\n"
    (tmp_path / "large.jsonl").write_text(
        "".join(line % n for n in range(15_000)) + '{"kind": 1}\n'
    )
    before = _files(store)
    with (
        kstore.Store.open(store.path, workers=workers) as opened,
        pytest.raises(kstore.InvalidInputError) as refusal,
    ):
        opened.add(tmp_path / "large.jsonl")
    assert refusal.value.problems[0][1:3] == (15_001, "kind")
    assert _files(store) == before
    assert store.status().manifests == 0


@pytest.mark.parametrize("filler", [b"\0", b" ", b"\n", b"[]\n"])
def test_a_compression_bomb_is_refused_before_it_is_expanded(store, tmp_path, filler):
    (tmp_path / "bomb.jsonl.zst").write_bytes(zstandard.compress(filler * 2**24) * 2000)
    with pytest.raises(kstore.InvalidInputError, match=r"bomb\.jsonl\.zst"):
        store.add(tmp_path / "bomb.jsonl.zst")


def test_validate_lists_every_error(cli, tmp_path):
    path = tmp_path / "runs.jsonl"
    path.write_text("\n".join([json.dumps(make.run(status="x", extra=1)), _GOOD, "{"]))
    errors = cli.json("validate", path, code=1)["errors"]
    assert {(e["file"], e["line"], e["path"]) for e in errors} == {
        (str(path), 1, "spec.status"),
        (str(path), 1, "spec.extra"),
        (str(path), 3, ""),
    }


def test_a_bad_mapping_is_named_by_its_position(store):
    with pytest.raises(kstore.InvalidInputError, match=r"item 2: spec\.status"):
        store.add([make.run(), make.run(status="x")])


def test_a_missing_file_and_an_oversized_blob_are_refused(cli, tmp_path):
    assert "absent.json: No such file" in cli("add", tmp_path / "absent.json", code=2).stderr
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(2**30 + 1)
    assert "limit of 1 GiB" in cli("add", "--blob", tmp_path / "huge", code=2).stderr


def test_a_bundle_given_to_add_points_to_pull(leaderboard, cli, tmp_path):
    bundle = leaderboard.bundle(tmp_path / "all.bundle").path
    assert "`kstore pull`" in cli("add", bundle, code=2).stderr


def test_an_empty_reason_is_called_empty(leaderboard):
    root = kstore.PrivateKey.generate()
    leaderboard.trust_root(root)
    with pytest.raises(kstore.InvalidInputError, match="reason: must not be empty"):
        leaderboard.retract("rmsnorm-eager", reason=" ", key=root)
