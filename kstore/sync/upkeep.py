"""Merges a mirror's small packs, so that one that is only pushed to keeps few of them."""

from collections.abc import Sequence

from kstore.model.errors import DamagedError
from kstore.model.progress import Progress
from kstore.storage.merging import copy_packs, due_merge
from kstore.storage.pack import PackRef
from kstore.sync.download import Download
from kstore.sync.errors import BadPackError
from kstore.sync.mirror import Mirror
from kstore.sync.mirror_state import MirrorState
from kstore.sync.outgoing import Outgoing, scratch_folder
from kstore.sync.swapping import change_head
from kstore.sync.transports.base import WritableTransport

_ATTEMPTS = 3
"""Only a rival's merge spoils an attempt, and that rival then looks at the head again."""


def merge_if_due(
    mirror: Mirror, transport: WritableTransport, state: MirrorState, progress: Progress
) -> None:
    for _ in range(_ATTEMPTS):
        inputs = due_merge(mirror.head.packs)
        outputs: list[PackRef] = []
        while inputs and not outputs and set(inputs).issubset(mirror.head.packs):
            try:
                outputs = _write_merged(mirror, transport, inputs, progress)
            except (BadPackError, DamagedError):
                # A damaged pack waits for a repair, and so do those before it.
                mirror.refresh()
                inputs = due_merge(inputs[1:])
        if outputs:
            _replace(mirror, transport, inputs, outputs)
            if state.seen.issuperset(pack.name for pack in inputs):
                state.seen.update(pack.name for pack in outputs)


def _write_merged(
    mirror: Mirror, transport: WritableTransport, inputs: Sequence[PackRef], progress: Progress
) -> list[PackRef]:
    with Download(mirror, progress) as download, scratch_folder() as folder:
        for table in map(mirror.table, inputs):
            download.fetch(table, table.blocks)
        writer = folder.writer()
        with writer.abandoned_on_error():
            copy_packs(inputs, download.reader, writer)
            outputs = writer.finish()
        for pack in outputs:
            transport.write_pack(pack, Outgoing(pack, folder, progress).content)
        return outputs


def _replace(
    mirror: Mirror, transport: WritableTransport, inputs: Sequence[PackRef], outputs: list[PackRef]
) -> None:
    swapped = change_head(mirror, transport, lambda: mirror.head.swapped(inputs, outputs))
    is_ours = swapped or not set(outputs).isdisjoint(mirror.head.packs)
    # An input has gone, so no swap that is still on its way can list the outputs.
    for pack in inputs if is_ours else outputs:
        transport.remove_pack(pack)
