"""Builds the packs of a push or a bundle in a temporary folder.

They are always written anew. A pack with its own nonce is one that no other writer can list, and so
one that its writer may delete.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from kstore.model.errors import DamagedError
from kstore.model.limits import MIB
from kstore.model.progress import Progress
from kstore.storage.files import LocalFiles
from kstore.storage.folder import PackFolder
from kstore.storage.pack import MAX_PACK_BYTES, PACKS, Block, PackRef
from kstore.storage.pack_reader import PackReader, split_block
from kstore.storage.pack_writer import PackWriter
from kstore.storage.repository import Repository
from kstore.storage.snapshot import Snapshot
from kstore.sync.streams import read_stream

BATCH_BYTES = MAX_PACK_BYTES - 4 * MIB
"""This much is packed before it is sent."""


class Outgoing(NamedTuple):
    pack: PackRef
    folder: PackFolder
    progress: Progress

    def ids(self) -> set[bytes]:
        return {i for block in self.folder.reader.table(self.pack) for i in block.ids}

    def content(self) -> Iterator[bytes]:
        done = 0
        for chunk in read_stream(
            partial(self.folder.read_range, self.pack.name), 0, self.pack.size
        ):
            yield chunk
            done += len(chunk)
            self.progress("Sending", done, self.pack.size)


@contextmanager
def scratch_folder() -> Iterator[PackFolder]:
    with TemporaryDirectory(prefix="kstore-") as path:
        (Path(path) / PACKS).mkdir()
        yield PackFolder(LocalFiles(Path(path)))


def outgoing_packs(
    repository: Repository, wanted: set[bytes], largest_pack: int = MAX_PACK_BYTES
) -> Iterator[Outgoing]:
    """Packs the wanted objects in order of arrival, and takes each pack's ids out of `wanted`.

    The caller may take out more between packs. No lock is held meanwhile.
    """
    while wanted:
        with scratch_folder() as folder:
            for pack in repository.read(partial(_write_batch, folder, wanted, largest_pack)):
                outgoing = Outgoing(pack, folder, repository.progress)
                yield outgoing
                wanted -= outgoing.ids()


def _write_batch(
    folder: PackFolder, wanted: set[bytes], largest_pack: int, view: Snapshot
) -> list[PackRef]:
    writer = PackWriter(folder.files, pack_bytes=largest_pack)
    with writer.abandoned_on_error():
        _fill(writer, wanted, view)
        return writer.finish()


def _fill(writer: PackWriter, wanted: set[bytes], view: Snapshot) -> None:
    copied: set[bytes] = set()
    size, damage = 0, DamagedError("the index lists objects that no pack holds")
    # Newer packs can hold good copies of what is damaged in older ones, so damage is passed over.
    for block in (block for pack in view.head.packs for block in view.reader.table(pack)):
        ids = block.ids
        chosen = wanted.intersection(ids) - copied
        if not chosen:
            continue
        size += (block.size + len(block.packed_ids)) * len(chosen) // len(ids)
        if copied and size > BATCH_BYTES:
            break
        if view.reader.is_intact(block):
            _copy(block, chosen, view.reader, writer)
            copied |= chosen
        else:
            damage = DamagedError(f"{block.place} is damaged: its checksum does not match")
    if not copied:
        raise damage


def _copy(block: Block, chosen: set[bytes], reader: PackReader, writer: PackWriter) -> None:
    ids = block.ids
    if block.is_full and len(chosen) == len(ids):
        writer.copy_block(block, reader.stored_chunks(block))
        return
    for object_id, data in dict(
        zip(ids, split_block(block, reader.stored(block)), strict=True)
    ).items():
        if object_id in chosen:
            writer.add(block.type, object_id, data)
