"""Lets a store be served over HTTP."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from kstore.store.base import flattened
from kstore.store.pages import Pages

if TYPE_CHECKING:
    from kstore.server.running import Server


class Serving(Pages):
    def serve(
        self,
        host: str = "127.0.0.1",
        port: int = 8750,
        *,
        tokens: str | Iterable[str] = (),
        max_pack_bytes: int | None = None,
        requests_a_second: float = 200,
        title: str | None = None,
    ) -> Server:
        """Starts serving the store and its pages in a thread, until the `Server` is closed.

        Port 0 picks a free one. Only `tokens` may push; each is a token, or `sha256:` and its hash.
        `title` heads the pages.
        """
        from kstore.server.running import start_server
        from kstore.system.workspace import Workspace

        return start_server(
            self._repository,
            (host, port),
            flattened([tokens]),
            max_pack_bytes,
            requests_a_second,
            title,
            Workspace.at().settings,
        )
