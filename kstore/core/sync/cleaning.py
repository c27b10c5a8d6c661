"""Removes purged objects from a mirror's packs, listed or not."""

from contextlib import closing
from pathlib import Path

from kstore.core.model.digests import ObjectType
from kstore.core.model.errors import RemoteError
from kstore.core.model.text import shell_line
from kstore.core.storage.checking import check_blocks
from kstore.core.storage.entries import Entry
from kstore.core.storage.index.database import is_index
from kstore.core.storage.packs import PACKS, PackRef
from kstore.core.storage.purged import Purged
from kstore.core.storage.repository import INDEX, Repository, open_store
from kstore.core.sync.mirror import (
    Download,
    describe_pack,
    half_written_files,
    is_pack_name,
    orphaned_summaries,
)
from kstore.core.sync.mirror_writer import MirrorWriter
from kstore.core.sync.results import BadPackError, Problems
from kstore.core.sync.state import MirrorState


class MirrorCleaner:
    def __init__(
        self, repository: Repository, writer: MirrorWriter, state: MirrorState, purged: Purged
    ) -> None:
        self._repository, self._writer, self._state, self._purged = (
            repository,
            writer,
            state,
            purged,
        )
        self._mirror, self._transport = writer.mirror, writer.transport

    def clean(self, warnings: Problems) -> int:
        """Returns how many objects went. Raises RemoteError if a listed pack cannot be cleaned."""
        state, removed = self._state, set[bytes]()
        if state.cleaned_of != self._purged.fingerprint:
            state.clean = set()
        while packs := [pack for pack in self._mirror.head.packs if pack.name not in state.clean]:
            self._mirror.prefetch_tables(packs, state)
            for pack in packs:
                removed |= self._clean_pack(pack)
        if state.cleaned_of != self._purged.fingerprint:
            self._remove_unlisted(warnings)
            self._drop_index(warnings)
            state.cleaned_of = self._purged.fingerprint
        return len(removed)

    def _clean_pack(self, pack: PackRef) -> set[bytes]:
        try:
            if found := self._purged_in(pack):
                # If this push is cut off, the next one must look for the pack that was unlisted.
                self._state.cleaned_of = ""
                self._state.save(self._mirror.head)
                self._writer.rewrite([pack], without=found)
        except BadPackError as error:
            if self._mirror.has_dropped(pack):
                return set()
            raise RemoteError(
                f"{self._mirror.url}: the push arrived, but purged objects may remain, because "
                f"{error}; run `kstore verify --remote {shell_line([self._mirror.url])} --repair`, "
                "and push again"
            ) from None
        self._state.clean.add(pack.name)
        return found

    def _purged_in(self, pack: PackRef) -> set[bytes]:
        """A purged digest takes variants that this store has never seen, so those are read."""
        purged, blocks = self._purged, self._mirror.table(pack, self._state).blocks
        lacking = self._repository.read(
            lambda view: {i for block in blocks for i in view.objects.lacking(block.ids)}
        )
        # Some statements cannot be purged, and only their content tells which.
        statements = {i for b in blocks if b.type == ObjectType.STATEMENT for i in b.ids}
        found = (lacking & purged.ids) - statements
        unknown = (lacking if purged.digests else lacking & purged.ids) - found
        doubtful = [
            b for b in blocks if b.type != ObjectType.BLOB and not unknown.isdisjoint(b.ids)
        ]
        with Download(self._mirror, self._repository.progress) as download:
            download.fetch(pack, doubtful)
            for _, entries, damage in check_blocks(doubtful, download.reader):
                if damage:
                    raise BadPackError(damage)
                found.update(e.id for e in entries if isinstance(e, Entry) and purged.excludes(e))
        return found

    def _remove_unlisted(self, warnings: Problems) -> None:
        """A push or a merge that was cut off can have left a copy, which no head lists."""
        transport, files = self._transport, self._transport.list_files(PACKS)
        self._mirror.refresh()
        listed = {pack.name for pack in self._mirror.head.packs}
        for file in files:
            if is_pack_name(file.name) and file.name not in listed:
                try:
                    if self._purged_in(pack := describe_pack(transport, file)):
                        self._writer.remove(pack)
                except BadPackError as error:
                    warnings.add(
                        f"if this unlisted file is a pack, it may hold purged objects: {error}"
                    )
        # Nothing can tell what half a pack holds, and a push that is writing it fails safely.
        # A summary repeats the manifests of its pack's revisions.
        for path in [*half_written_files(transport), *orphaned_summaries(transport)]:
            transport.remove_file(path)

    def _drop_index(self, warnings: Problems) -> None:
        """A folder that was ever opened as a store has an index, which repeats names and words."""
        path = Path(self._mirror.url).absolute()
        if is_index(path / INDEX):
            with closing(open_store(path, workers=0, progress=None)[0]) as store:
                store.drop_index()
        elif (path / INDEX).exists():
            warnings.add(f"if {INDEX} is a store's damaged index, it may repeat purged text")
