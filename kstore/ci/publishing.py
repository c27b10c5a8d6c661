"""Publishes a store's pages beside its mirror."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from kstore.ci.options import JobStore
from kstore.model.errors import RemoteError
from kstore.rules.settings import Settings
from kstore.site.projects.earlier import StaleHistoryError
from kstore.sync.transports import open_transport
from kstore.sync.transports.base import WritableTransport

_ATTEMPTS = 5


def publish_pages(
    new_store: Callable[[], AbstractContextManager[JobStore]],
    url: str,
    settings: Settings,
    pull_recent: Callable[[JobStore], None],
) -> None:
    """Continues the published pages from recent results, or else makes them from all results.

    Each attempt starts from an empty store, so the pages show only what the mirror has accepted.
    """
    needs_all = False
    with open_transport(url) as transport:
        if not isinstance(transport, WritableTransport) or transport.merges_itself:
            raise RemoteError(f"{url} takes no pages; `kstore serve` shows its own")
        for _ in range(_ATTEMPTS):
            head = transport.read_head()
            with new_store() as store:
                if needs_all:
                    store.pull(url)
                else:
                    pull_recent(store)
                try:
                    changes = store._page_changes(transport, settings)
                except StaleHistoryError:
                    needs_all = transport.read_head() == head
                    continue
            if head is not None and transport.change_files(changes, head):
                return
    raise RemoteError(f"{url} changed {_ATTEMPTS} times while the pages were built")
