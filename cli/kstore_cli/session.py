"""Holds the store and the progress bar of one run of the program."""

from functools import cached_property

import click

import kstore
from kstore_cli.progress import ProgressBar

_MOST_WORKERS = 4
"""More would wait for the one process that writes."""


class Session:
    def __init__(self, path: str | None) -> None:
        self.path = path
        """This is the store that the user named, if any."""
        self.progress = ProgressBar()

    @property
    def workers(self) -> int:
        from kstore.core.system.workers import usable_cores

        cores = usable_cores()
        return min(cores, _MOST_WORKERS) if cores > 1 else 0

    @cached_property
    def store(self) -> "kstore.Store":
        if self.path:
            return kstore.Store.open(self.path, workers=self.workers, progress=self.progress)
        return kstore.Store.find(workers=self.workers, progress=self.progress)

    def close(self) -> None:
        self.progress.stop()
        if "store" in vars(self):
            self.store.close()


def session() -> Session:
    found: Session = click.get_current_context().obj
    return found


def store() -> "kstore.Store":
    """Returns the store of this run of the program, which is opened at first use."""
    return session().store
