"""Files as people save them give the digests of clean ones."""

import gzip
import io
import json

import pytest
import zstandard

from kstore import Store, manifest_digest
from tests.support import manifests as make

_RUN, _PROTOCOL, _ENVIRONMENT = make.run(), make.protocol(), make.environment("H100 µ")
_ALL = [_RUN, _PROTOCOL, _ENVIRONMENT]
_LINES = "".join(json.dumps(manifest, ensure_ascii=False) + "\n" for manifest in _ALL)
_RECORD = {"run": _RUN, "protocol": _PROTOCOL, "environment": _ENVIRONMENT}

_TEXTS = {
    "lines.jsonl": _LINES,
    "lines-named-otherwise.json": _LINES,
    "blank-lines.jsonl": "\n\n" + _LINES.replace("\n", "\n  \n"),
    "list.json": json.dumps(_ALL, indent=2),
    "one-line-list.json": json.dumps(_ALL),
    "as-jq-prints.json": "\n".join(json.dumps(manifest, indent=2) for manifest in _ALL),
    "record.json": json.dumps(_RECORD, indent=2),
    "submission.json": json.dumps({"runs": [_RECORD]}),
    "documents.yaml": "---\n" + _LINES.replace("\n", "\n---\n"),
    "page.txt": f"Canonical manifest\n{json.dumps(_RECORD, indent=2)}\nCite this {{run}}\n",
}
_SAVERS = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "zstd": lambda text: zstandard.compress(text.encode()),
}


def _digests(*sources):
    return [found.digest for found in Store.digest(*sources)]


@pytest.mark.parametrize("saver", _SAVERS)
@pytest.mark.parametrize("name", _TEXTS)
def test_every_shape_and_encoding_gives_the_same_digests(tmp_path, name, saver):
    data = _SAVERS[saver](_TEXTS[name])
    (tmp_path / name).write_bytes(data)
    assert _digests(tmp_path / name) == list(map(manifest_digest, _ALL))


@pytest.mark.parametrize(
    "source",
    [
        lambda: _LINES.encode(),
        lambda: io.BytesIO(_LINES.encode()),
        lambda: io.StringIO(_LINES),
        lambda: iter(_ALL),
        lambda: [[_RUN], (_PROTOCOL, _ENVIRONMENT)],
        lambda: _RECORD,
    ],
)
def test_methods_take_bytes_streams_mappings_and_iterables(source):
    assert _digests(source()) == list(map(manifest_digest, _ALL))


def test_a_stream_too_long_for_memory_is_read_whole():
    padded = (json.dumps(run) + " " * 2**20 + "\n" for run in make.runs(20))
    assert _digests(io.StringIO("".join(padded))) == list(map(manifest_digest, make.runs(20)))


def test_yaml_keeps_a_timestamp_and_no_as_text(tmp_path):
    expected = make.with_metadata(make.run(), labels={"tuned": "no"})
    spec = "".join(
        f"  {name}: {json.dumps(value).strip(chr(34))}\n"
        for name, value in expected["spec"].items()
    )
    head = f"apiVersion: {expected['apiVersion']}\nkind: BenchmarkRun\n"
    (tmp_path / "run.yml").write_text(
        f"{head}metadata:\n  name: run\n  labels:\n    tuned: no\nspec:\n{spec}"
    )
    with Store.memory() as store:
        assert store.show(store.add(tmp_path / "run.yml").digests[0]).manifest == expected


def test_a_folder_is_read_in_order_without_hidden_or_unrelated_files(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "a.json").write_text(json.dumps(_RUN))
    (tmp_path / "deep" / "b.json.gz").write_bytes(gzip.compress(json.dumps(_PROTOCOL).encode()))
    for unrelated in (".hidden.json", "README.md", "notes.txt"):
        (tmp_path / unrelated).write_text("{not json")
    assert _digests(tmp_path) == [manifest_digest(_RUN), manifest_digest(_PROTOCOL)]


def test_a_record_may_leave_out_the_digest_of_a_part_beside_it():
    bare = make.run()
    del bare["spec"]["protocolDigest"]
    assert _digests({"run": bare, "protocol": _PROTOCOL})[0] == manifest_digest(_RUN)


def test_compressed_files_that_were_joined_are_read_whole(tmp_path):
    for name, compress in (("gz", gzip.compress), ("zst", zstandard.compress)):
        parts = (compress(line.encode()) for line in _LINES.splitlines(keepends=True))
        (tmp_path / name).write_bytes(b"".join(parts))
        assert _digests(tmp_path / name) == list(map(manifest_digest, _ALL))
