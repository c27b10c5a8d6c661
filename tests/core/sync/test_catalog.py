"""A real catalog: that it survives every hop, and how little moves when little has changed."""

import re
import subprocess
import sys
from contextlib import contextmanager

import pytest

import kstore
from tests.core.sync.helpers import fingerprint, folder_at, head_of
from tests.support import manifests


@contextmanager
def python_http_server(folder):
    command = [sys.executable, "-u", "-m", "http.server", "0", "-b", "127.0.0.1", "-d", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            port = re.search("port ([0-9]+)", server.stdout.readline().decode())[1]
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def standings(store):
    return {row.digest: (row.rank, row.evidence, row.ineligible) for row in store.log()}


@pytest.mark.slow
def test_the_catalog_survives_s3_a_plain_web_server_and_a_bundle(
    catalog, bucket, clone, root, tmp_path
):
    runner = kstore.PrivateKey.generate()
    catalog.trust_root(root)
    catalog.trust_grant(runner, operator="lab", key=root)
    signed, retracted = (row.digest for row in catalog.query("status:passed", limit=2))
    catalog.sign(signed, key=runner)
    catalog.retract(retracted, reason="a bad clock", key=root)

    catalog.push(bucket)
    with python_http_server(clone(bucket).path) as url:
        clone(url).bundle(tmp_path / "catalog.bundle")
    last = clone(tmp_path / "catalog.bundle", trust=root.public)

    assert fingerprint(last) == fingerprint(catalog)
    assert standings(last) == standings(catalog)
    assert last.show(signed).evidence == "verified"


def test_little_moves_when_little_is_new(catalog, folder, host, clone):
    catalog.push(folder)
    copy = clone(host.url)
    host.log.clear()
    assert copy.pull().objects == 0
    assert [exchange.path for exchange in host.log] == ["/head"]

    catalog.add(manifests.runs(100))
    assert catalog.push(folder).bytes < 100_000
    host.log.clear()
    pulled = copy.pull()
    assert pulled.objects == 100
    assert pulled.bytes == sum(exchange.sent for exchange in host.log) < 100_000
    assert fingerprint(copy) == fingerprint(catalog)


def test_stores_that_added_the_same_catalog_exchange_none_of_its_blocks(
    catalog, shared_data, new_store, folder, host
):
    twin = new_store(manifests.runs(3), shared_data / "catalog" / "kernels.jsonl.zst")
    catalog.push(folder)
    (pack,) = head_of(folder).packs

    assert twin.pull(host.url).objects == 0
    head_size = len(folder_at(folder).head_bytes())
    assert sum(exchange.sent for exchange in host.log) == head_size + pack.table_size

    pushed = twin.push(folder)
    assert pushed.objects == 3
    assert pushed.bytes < 2000
