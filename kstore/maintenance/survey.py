"""Finds out which of a store's packs are sound, and what the others should hold."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kstore.model.errors import DamagedError
from kstore.storage.block_walk import Rejected
from kstore.storage.checking import Detail, check_blocks
from kstore.storage.head import Head
from kstore.storage.index.recall import recalled_ids, recalled_packs
from kstore.storage.pack import PACKS, Block, PackRef
from kstore.storage.repository import INDEX, Repository


class Finding(NamedTuple):
    name: str
    ref: PackRef | None
    """This is the pack's entry, or None if neither the head nor its own trailer describes it."""
    table: list[Block] | None
    ids: list[bytes] | None
    """This is what the pack should hold, by its table or else by the index."""
    is_sound: bool

    @property
    def path(self) -> str:
        return f"{PACKS}/{self.name}"

    @property
    def place(self) -> PackRef:
        """Returns the pack's entry in a head, or one that only holds its place."""
        return self.ref or PackRef(self.name, 0, 0, 0)


class Survey(NamedTuple):
    head: Head | None
    findings: list[Finding]
    """There is a finding for each pack, in order of arrival."""
    knows_every_object: bool
    """This tells whether the ids of all that the store held are known."""


def survey(repository: Repository) -> Survey:
    index = Path(repository.files.location) / INDEX
    recalled = recalled_packs(index)
    head: Head | None = None
    with suppress(DamagedError):
        head = repository.folder.head()
    packs = (
        _packs_on_disk(repository, recalled) if head is None else {p.name: p for p in head.packs}
    )
    findings = []
    for done, (name, ref) in enumerate(packs.items(), 1):
        finding = _examine(repository, name, ref)
        if finding.ids is None and name in recalled:
            finding = finding._replace(ids=recalled_ids(index, name))
        findings.append(finding)
        repository.progress("Examining", done, len(packs))
    knows_packs = head is not None or bool(recalled)
    return Survey(head, findings, knows_packs and all(f.ids is not None for f in findings))


def _packs_on_disk(repository: Repository, recalled: list[str]) -> dict[str, PackRef | None]:
    files, folder = repository.files, repository.folder
    packs: dict[str, PackRef | None] = dict.fromkeys(recalled)
    for name in sorted(folder.pack_names(), key=lambda name: files.stat(f"{PACKS}/{name}")[1]):
        packs[name] = None
        with suppress(DamagedError):
            packs[name] = folder.reader.describe(name, files.stat(f"{PACKS}/{name}")[0])
    return packs


def _examine(repository: Repository, name: str, ref: PackRef | None) -> Finding:
    reader = repository.folder.reader
    try:
        table = ref and reader.table(ref)
    except DamagedError:
        table = None
    if ref is None or table is None:
        return Finding(name, ref, None, None, is_sound=False)
    is_sound = (
        repository.files.stat(ref.path)[0] == ref.size
        and reader.matches_name(ref)
        and not any(
            damage or any(isinstance(item, Rejected) for item in found)
            for _, found, damage in check_blocks(
                table, reader, repository.workers, Detail.FOR_AUDIT
            )
        )
    )
    return Finding(name, ref, table, [i for block in table for i in block.ids], is_sound)
