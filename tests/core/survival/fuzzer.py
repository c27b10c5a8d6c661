"""Feeds changed input to one parser, under caps on memory and time: `fuzzer TARGET ROUNDS`.

Checksums and signatures are made right again, so that the changes reach the code behind them.
"""

import json
import random
import resource
import signal
import struct
import sys
from base64 import b64decode, b64encode
from contextlib import suppress
from hashlib import sha256

import msgpack
import zstandard
from blake3 import blake3

import kstore
from kstore.core.storage.checking import check_blocks
from kstore.core.storage.head import decode_head, remains_of_inline_packs
from kstore.core.storage.packs import PackReader
from tests.support import FIXTURES

_STORE = FIXTURES / "format-1"
_ODD_VALUES = (
    None,
    True,
    -1,
    0,
    1,
    2**31,
    2**53 + 1,
    2**64 - 1,
    0.5,
    1e308,
    "",
    "a" * 300,
    "\0",
    "{x}",
    [],
    [[]],
    {},
    {"": {}},
)
_ODD_BYTES = (
    b"\0",
    b"\xff" * 4,
    b"\n",
    b"[" * 300,
    b"{",
    b'"',
    b"\\u",
    b"1e999",
    b"*a",
    b"&a ",
    b"!!",
    b": ",
    b"- ",
    b"? ",
    b"\n---\n",
    b"%",
)
_TERMS = (
    *("gpu:H100", "op:x", "label:a=b", "since:2026-01-01", "until:9999-12-31", "latency:<=1.5ms"),
    *("evidence:>reported", "kind:BenchmarkRun", "metric:a", "text", "Kind/x", "groups/ab"),
)


def changed_bytes(chance, data):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at, source = chance.randint(0, len(data)), chance.randint(0, len(data))
        new = chance.choice(
            (b"", chance.randbytes(1), chance.choice(_ODD_BYTES), data[source : source + 40])
        )
        data[at : at + chance.choice((0, 1, 1, 8, len(data)))] = new
    return bytes(data)


def changed_value(chance, value):
    if isinstance(value, list | dict) and value and chance.random() < 0.9:
        value = value.copy()
        key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if chance.random() < 0.1:
            del value[key]
        else:
            value[key] = changed_value(chance, value[key])
        return value
    if isinstance(value, bytes | str) and chance.random() < 0.5:
        return (
            changed_bytes(chance, value)
            if isinstance(value, bytes)
            else changed_bytes(chance, value.encode()).decode("latin-1")
        )
    return value + 1 if type(value) is int and chance.random() < 0.5 else chance.choice(_ODD_VALUES)


def changed_msgpack(chance, data):
    if chance.random() < 0.3:
        return changed_bytes(chance, data)
    return msgpack.packb(changed_value(chance, msgpack.unpackb(data)))


def head(chance, store):
    data = (_STORE / "head").read_bytes()
    content = data[:12] + changed_msgpack(chance, data[12:-32])
    decode_head(content + blake3(content).digest(), "head")


def segment(chance, store):
    data = (FIXTURES / "format-2" / "head").read_bytes()
    start = data.rindex(b"KSTHEAD")
    body = changed_msgpack(chance, data[start + 20 : -32])
    data = data[: start + 12] + struct.pack(">II", len(body), 2**32 - 1 - len(body)) + body
    data += blake3(data).digest()
    data = changed_bytes(chance, data) if chance.random() < 0.3 else data
    remains_of_inline_packs(data)
    decode_head(data, "head")


def pack(chance, store):
    original = chance.choice(sorted((_STORE / "packs").iterdir())).read_bytes()
    rows, blocks, offset = (
        msgpack.unpackb(original[-36 - int.from_bytes(original[-36:-32]) : -36]),
        [],
        28,
    )
    for row in rows:
        stored, offset = original[offset : offset + row[1]], offset + row[1]
        if chance.random() < 0.2:
            stored = changed_bytes(chance, stored)
        elif row[0] != 3 and chance.random() < 0.3:
            raw = changed_bytes(chance, zstandard.decompress(stored[1:]))
            ids = b"".join(sha256(stored[:1] + line).digest() for line in raw.split(b"\n")[:-1])
            stored, row[2], row[4] = stored[:1] + zstandard.compress(raw), len(raw), ids
        row[1], row[3] = len(stored), blake3(stored).digest()
        blocks.append(stored)
    table = msgpack.packb(rows)
    table = changed_msgpack(chance, table) if chance.random() < 0.4 else table
    data = b"".join([original[:28], *blocks, table, len(table).to_bytes(4), blake3(table).digest()])
    reader = PackReader(lambda name, start, length: data[start : start + length])
    list(check_blocks(reader.table(reader.describe("0" * 64, len(data))), reader))


def envelope(chance, store, key=kstore.PrivateKey.generate()):  # noqa: B008
    digests = json.loads((_STORE / "expected.json").read_text())["statements"]
    original = json.loads(store.cat(chance.choice(digests)))
    body = json.loads(b64decode(original["payload"]))
    body["predicate"]["signer"] = key.public.line
    payload = json.dumps(changed_value(chance, body)).encode()
    signature = key.sign(b"DSSEv1 28 application/vnd.in-toto+json %d %b" % (len(payload), payload))
    signed = {
        **original,
        "payload": b64encode(payload).decode(),
        "signatures": [{"sig": b64encode(signature).decode()}],
    }
    store.trust_root(key)
    added = store.add(changed_value(chance, signed) if chance.random() < 0.2 else signed)
    for statement in (found for digest in added.digests for found in store.show(digest).statements):
        assert statement.summary
        store.show(statement.subject)
    assert store.refs()


def manifest(chance, store):
    line = chance.choice(list(store.export())[:40])
    data = (
        changed_bytes(chance, line)
        if chance.random() < 0.3
        else json.dumps(changed_value(chance, json.loads(line))).encode()
    )
    for digest in store.add(data).digests:
        json.dumps(kstore.as_json(store.show(digest)), allow_nan=False)


def yaml(chance, store):
    kstore.Store.validate(changed_bytes(chance, (FIXTURES / "reruns" / "agrees.yaml").read_bytes()))


def query(chance, store):
    terms = [
        changed_bytes(chance, term.encode()).decode(errors="surrogateescape")
        for term in chance.sample(_TERMS, 2)
    ]
    for method in (store.query, store.show, store.rank, store.refs, store.complete):
        with suppress(kstore.KstoreError):
            method(terms[0])
    store.query(terms)


TARGETS = {
    target.__name__: target for target in (head, segment, pack, envelope, manifest, yaml, query)
}


def main(target, rounds):
    with kstore.Store.memory() as store:
        store.pull(_STORE)
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        for seed in range(int(rounds)):
            signal.alarm(30)
            print("seed", seed, flush=True)
            with suppress(kstore.InputError, kstore.DamagedError):
                TARGETS[target](random.Random(seed), store)
        assert store.verify().ok


if __name__ == "__main__":
    main(*sys.argv[1:])
