"""Stops work whose result nobody waits for any more."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event

from kstore.core.model.errors import KstoreError
from kstore.core.storage.snapshot import Snapshot

_STEPS_BETWEEN_LOOKS = 1000


class AbandonedError(KstoreError):
    """The work was stopped because whoever asked for it has gone."""


def stop_if(abandoned: Event) -> None:
    if abandoned.is_set():
        raise AbandonedError("the request was abandoned")


@contextmanager
def stopping_when(abandoned: Event, view: Snapshot) -> Iterator[None]:
    """Once the event is set, the view's look-ups soon raise AbandonedError."""
    stop_if(abandoned)
    view.db.set_progress_handler(abandoned.is_set, _STEPS_BETWEEN_LOOKS)
    try:
        yield
    except sqlite3.Error:
        # Passed on as it is, the interruption would be taken for a damaged index.
        stop_if(abandoned)
        raise
    finally:
        view.db.set_progress_handler(None, 0)
