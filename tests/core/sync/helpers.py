"""Looks at stores and mirrors from outside."""

from kstore import canonical_json
from kstore.core.model.digests import ObjectType, object_id
from kstore.core.storage.files import LocalFiles
from kstore.core.storage.folder import PackFolder
from kstore.core.storage.head import decode_head
from kstore.core.sync.transports import normal_url, open_transport
from tests.support.damage import flip_byte

TOKEN = "a-dummy-token-for-tests"


def fingerprint(store):
    return store.status().fingerprint


def run_names(store):
    return {row.name for row in store.log()}


def head_of(url):
    with open_transport(normal_url(url)) as transport:
        return decode_head(transport.read_head().data, "head")


def folder_at(path):
    return PackFolder(LocalFiles(path))


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def damage_block(path, pack, position):
    """Changes a byte in the middle of one block of a pack, and returns the block."""
    block = folder_at(path).reader.table(pack)[position]
    flip_byte(path / pack.path, block.offset + block.size // 2)
    return block


def list_pack(path, fill):
    """Adds a pack to a mirror with no check of what `fill(writer)` puts in it."""
    mirror = folder_at(path)
    writer = mirror.writer()
    fill(writer)
    mirror.publish(writer)
    return writer.packs[0]


def add_unchecked(writer, *manifests, listed_id=None):
    for manifest in manifests:
        data = manifest if isinstance(manifest, bytes) else canonical_json(manifest)
        writer.add(ObjectType.MANIFEST, listed_id or object_id(ObjectType.MANIFEST, data), data)
