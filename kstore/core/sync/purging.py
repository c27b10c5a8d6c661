"""A push's part in purging: it honours the mirror's list, adds to it, and cleans the packs.

The list is written before any pack is cleaned, and a pusher reads it again whenever the head has
changed. So a push that races with the cleaning does not put objects back.
"""

from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path

from kstore.core.evidence.authority import Authority
from kstore.core.model.digests import ObjectType, digest_text
from kstore.core.model.errors import RemoteError
from kstore.core.model.statement import StatementType
from kstore.core.model.text import count, shell_line
from kstore.core.storage.entries import Entry
from kstore.core.storage.files import LocalFiles
from kstore.core.storage.head import Head
from kstore.core.storage.index.database import is_index
from kstore.core.storage.local import read_roots
from kstore.core.storage.packs import PackRef
from kstore.core.storage.purged import Purged
from kstore.core.storage.repository import INDEX, Repository, open_store
from kstore.core.storage.snapshot import Snapshot
from kstore.core.sync.leftovers import (
    describe_pack,
    half_written_files,
    orphaned_summaries,
    unlisted_files,
)
from kstore.core.sync.mirror import Download
from kstore.core.sync.mirror_writer import MirrorWriter
from kstore.core.sync.purge_list import (
    PurgeList,
    encode_purge_list,
    governing_statements,
    held_and_purged,
    merge_purge_list,
    purged_by_anyone,
    purged_by_list,
    read_purge_list,
    require_own_list,
)
from kstore.core.sync.results import BadPackError, Problems
from kstore.core.sync.state import MirrorState
from kstore.core.sync.transports.base import PURGED


class MirrorPurges:
    """The purges that bear on one push, which calls the public methods in their order here."""

    def __init__(
        self, repository: Repository, writer: MirrorWriter, state: MirrorState, warnings: Problems
    ) -> None:
        self._repository, self._writer, self._state = repository, writer, state
        self._mirror, self._transport, self._warnings = writer.mirror, writer.transport, warnings
        self._purged = repository.read(lambda view: view.purged)
        self._read_at: Head | None = None
        self._list = PurgeList(b"", [], is_sound=True)
        self._held_back: set[bytes] = set()
        if self._purged and not repository.read(self._is_trusted_there):
            warnings.add(
                "it is a store whose own roots did not sign these purges, so it is not cleaned"
            )
            self._purged = Purged()

    def hold_back(self, unsent: set[bytes]) -> None:
        """Takes what the mirror's list names out of `unsent`."""
        if self._read_at != self._mirror.head:
            self._read_list()
        if withheld := unsent & self._held_back:
            unsent -= withheld
            self._warnings.add(
                f"{count(len(withheld), 'object')} stayed here, being on its list of purges by "
                f"{self._signers()}; a pull purges this store too, if it has pinned that root"
            )

    def warn_of_restoring(self, unsent: set[bytes]) -> None:
        """Either the purge is a stranger's or this store is, and only its user can tell."""
        if restored := unsent & purged_by_anyone(self._list.entries).ids:
            self._warnings.add(
                f"{count(len(restored), 'object')} went there despite its list of purges by "
                f"{self._signers()}, because no root of this store has purged them"
            )

    def names_any(self, ids: set[bytes]) -> bool:
        return not ids.isdisjoint(self._held_back)

    def publish_list(self) -> None:
        if self._transport.merges_itself or not (self._purged or self._list.entries):
            return
        data = self._repository.read(partial(encode_purge_list, listed=self._list.entries))
        if data != self._list.data:
            merge_purge_list(self._repository, self._transport)
            # A new head makes every push that is under way read the list again.
            self._writer.change_head(lambda: self._mirror.head.extended([]))

    def clean(self) -> int:
        """Removes what this store's purges name from the mirror's packs, listed or not.

        Returns how many objects went. Raises RemoteError if a listed pack cannot be cleaned.
        """
        if not self._purged:
            return 0
        if self._transport.merges_itself:
            self._check_server()
            return 0
        state, removed = self._state, set[bytes]()
        if state.cleaned_of != self._purged.fingerprint:
            state.clean = set()
        while packs := [pack for pack in self._mirror.head.packs if pack.name not in state.clean]:
            self._mirror.prefetch_tables(packs, state)
            for pack in packs:
                removed |= self._clean_pack(pack)
        if state.cleaned_of != self._purged.fingerprint:
            self._remove_unlisted()
            self._drop_index()
            state.cleaned_of = self._purged.fingerprint
        if removed and self._transport.keeps_history:
            self._warnings.add(
                "the purged objects remain in the git branch's history, which only rewriting the "
                "branch removes; treat a secret among them as leaked"
            )
        return len(removed)

    def _signers(self) -> str:
        listed = (entry.statements[0] for entry in self._list.entries)
        return ", ".join(sorted({s.signer for s in listed if s.type == StatementType.PURGE}))

    def _read_list(self) -> None:
        self._read_at, self._list = self._mirror.head, read_purge_list(self._transport)
        if not self._list.is_sound and not self._repository.read(lambda view: view.roots):
            require_own_list(self._transport, self._list)
            raise RemoteError(
                f"{self._mirror.url}/{PURGED} is damaged, so this push could put purged objects "
                "back; a push by a maintainer writes it again"
            )
        self._held_back = self._repository.read(self._listed_and_their_runs)

    def _listed_and_their_runs(self, view: Snapshot) -> set[bytes]:
        """A run repeats the names of its workload and contender, so it stays here with them."""
        purged = purged_by_list(view, self._list.entries)
        ids = held_and_purged(view, purged)
        for digest in filter(view.objects.shown_edition, map(digest_text, purged.digests)):
            groups = (view.runs.in_group(group.id) for group in view.groups.with_workload(digest))
            for run in chain(view.runs.of_contender(digest), *groups):
                ids.update(variant.id for variant in view.objects.all_with_digest(run.digest))
        return ids

    def _is_trusted_there(self, view: Snapshot) -> bool:
        """A folder can be a store that has pinned roots, and then those decide."""
        path = Path(self._transport.url)
        theirs = [key.fingerprint for key in read_roots(LocalFiles(path))] if path.is_dir() else []
        governing = governing_statements(view)
        return (
            not theirs or Purged.of(governing, Authority(theirs, governing)).ids >= view.purged.ids
        )

    def _check_server(self) -> None:
        """`kstore serve` purges by its own roots, and its list shows what it has purged."""
        self._read_list()
        listed = [statement for entry in self._list.entries for statement in entry.statements]
        there = self._repository.read(lambda view: Purged.of(listed, view.authority))
        if not there.ids >= self._purged.ids:
            self._warnings.add(
                "the server has not pinned the root that signed a purge, so it keeps those objects"
            )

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
        """A purged digest takes editions that this store has never seen, so those are read."""
        from kstore.core.storage.checking import check_blocks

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

    def _remove_unlisted(self) -> None:
        """A push or a merge that was cut off can have left a copy, which no head lists."""
        transport = self._transport
        for file in unlisted_files(self._mirror):
            try:
                if self._purged_in(pack := describe_pack(transport, file)):
                    self._writer.remove(pack)
            except BadPackError as error:
                self._warnings.add(
                    f"if this unlisted file is a pack, it may hold purged objects: {error}"
                )
        # Nothing can tell what half a pack holds, and a push that is writing it fails safely.
        # A summary repeats the manifests of its pack's revisions.
        for path in [*half_written_files(transport), *orphaned_summaries(transport)]:
            transport.remove_file(path)

    def _drop_index(self) -> None:
        """A folder that was ever opened as a store has an index, which repeats names and words."""
        path = Path(self._mirror.url).absolute()
        if is_index(path / INDEX):
            with closing(open_store(path)) as store:
                store.drop_index()
        elif (path / INDEX).exists():
            self._warnings.add(f"if {INDEX} is a store's damaged index, it may repeat purged text")
