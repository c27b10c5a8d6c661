"""Holds what a caller can say about a CI job, and what the job needs of a store."""

from datetime import timedelta
from os import PathLike
from typing import TYPE_CHECKING, Any, Protocol, TypedDict

from kstore.bench.settings import Setting

if TYPE_CHECKING:
    from collections.abc import Sequence

    from kstore.bench.formats.options import Imported
    from kstore.bench.series.comparison import Comparison
    from kstore.bench.series.history import Series
    from kstore.core.sync.results import Pulled, Pushed


class CiOptions(TypedDict, total=False):
    """Each option overrides `kstore.toml`."""

    mirror: str | PathLike[str] | None
    """The history is kept here, by default on the branch `kstore` of the checkout's origin."""
    testbed: str | None
    """This names the kind of host. By default it is the runner's system and architecture."""
    project: str | None
    suite: str | None
    variant: str | None
    format: str | None
    unit: str | None
    threshold: Setting
    better: Setting
    fail_on: "Sequence[str] | None"
    """These gates fail the job. The default is `regression`."""
    max_time: str | float | timedelta | None
    """A suspected regression is measured again for at most this long."""
    together: bool
    """True measures both sides at once on one core, which suits single-threaded work."""
    trust: "Sequence[str | PathLike[str]]"
    """These public keys are pinned as roots, so that their retractions count."""
    keep_file: bool
    """True publishes the result files themselves, which may be whole logs."""
    push: bool
    """False leaves the mirror as it is, even on the default branch."""
    comment: bool
    """False writes no comment on a pull request."""


class JobStore(Protocol):
    """A job calls these methods of the `Store` that it works in."""

    def pull(self, *arguments: Any, **options: Any) -> "Pulled": ...

    def push(self, *arguments: Any, **options: Any) -> "Pushed": ...

    def import_results(self, *arguments: Any, **options: Any) -> "Imported": ...

    def compare(self, *arguments: Any, **options: Any) -> "Comparison": ...

    def history(self, *arguments: Any, **options: Any) -> "list[Series]": ...

    def _page_changes(self, *arguments: Any, **options: Any) -> dict[str, bytes | None]: ...
