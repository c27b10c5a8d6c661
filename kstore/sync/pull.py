"""Pull: the head, then the tables of unseen packs, then the blocks with objects that are lacking.

A pull with nothing new ends after the head, so all else is imported only when it is needed.
"""

from kstore.storage.files import system_errors
from kstore.storage.pack import Block, PackRef
from kstore.storage.repository import Repository
from kstore.sync.errors import BadPackError
from kstore.sync.mirror import Mirror, PackTable, current_mirror
from kstore.sync.mirror_state import MirrorState, confirm_durable
from kstore.sync.results import IncompletePullError, Problems, Pulled
from kstore.sync.transports.base import Transport


def pull(
    repository: Repository, transport: Transport, *, sealed: bool = False, dry_run: bool = False
) -> Pulled:
    with system_errors(repository.files.location):
        state = MirrorState(repository, transport, read_only=dry_run)
        if sealed:
            from kstore.sync.sealed_pull import pull_sealed

            return pull_sealed(repository, transport, state, dry_run)
        return _Pull(repository, current_mirror(transport, state), state, dry_run).run()


class _Pull:
    def __init__(
        self, repository: Repository, mirror: Mirror, state: MirrorState, dry_run: bool
    ) -> None:
        self._repository, self._mirror, self._ledger = repository, mirror, state
        self._dry_run = dry_run
        self._problems = Problems()
        self._added = 0
        self._would_add: set[bytes] = set()
        self._would_read = 0

    def run(self) -> Pulled:
        mirror, tried = self._mirror, set(self._ledger.seen)
        while pack := next((pack for pack in mirror.head.packs if pack.name not in tried), None):
            tried.add(pack.name)
            try:
                self._take(pack)
            except BadPackError as error:
                if not mirror.has_dropped(pack):
                    self._problems.add(error)
        self._ledger.save(mirror.head)
        pulled = Pulled(
            remote=mirror.url,
            objects=self._added + len(self._would_add),
            bytes=mirror.transport.received + self._would_read,
            dry_run=self._dry_run,
        )
        if self._problems.total:
            raise IncompletePullError(pulled, self._problems.lines)
        return pulled

    def _take(self, pack: PackRef) -> None:
        table = self._mirror.table(pack)
        blocks = self._repository.read(
            lambda view: [b for b in table.blocks if any(view.objects.lacking(b.ids))],
            whole=False,
        )
        if self._dry_run:
            self._count(blocks)
            return
        if not blocks:
            confirm_durable(self._repository)
            self._ledger.seen.add(pack.name)
            return
        problems = self._admit(table, blocks)
        self._problems.extend(problems)
        if not problems.total:
            self._ledger.seen.add(pack.name)
            self._ledger.save(self._mirror.head)

    def _admit(self, table: PackTable, blocks: list[Block]) -> Problems:
        """One transaction a pack, so that an interrupted pull keeps the packs that it finished."""
        from kstore.sync.download import Download
        from kstore.sync.intake import admit

        repository = self._repository
        with Download(self._mirror, repository.progress) as download:
            download.fetch(table, blocks)
            added, problems = repository.write(
                lambda transaction: admit(repository, transaction, blocks, download.reader)
            )
            is_whole = len(blocks) == len(table.blocks)
            if is_whole and not problems.total and not download.reader.matches_name(table.pack):
                problems.add(f"{table.pack.path} is damaged: its checksum does not match its name")
        self._added += added
        return problems

    def _count(self, blocks: list[Block]) -> None:
        ids = [object_id for block in blocks for object_id in block.ids]
        self._would_read += sum(block.size for block in blocks)
        self._would_add |= self._repository.read(
            lambda view: set(view.objects.lacking(ids)), whole=False
        )
