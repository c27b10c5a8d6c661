"""Offers the commands that measure both sides on this machine."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

from kstore.store.base import StoreBase, refuse_unknown

if TYPE_CHECKING:
    from kstore.history.comparison import Comparison
    from kstore.measuring.bisecting import Bisection
    from kstore.measuring.options import BenchOptions


class Measuring(StoreBase):
    def bench(
        self,
        base: str | None = None,
        head: str | None = None,
        *,
        keep: bool = True,
        **options: Unpack[BenchOptions],
    ) -> Comparison:
        """Checks out two git revisions, and runs `command` on them in pairs until it can judge.

        The head is the working tree by default, and the base its merge base. With `keep`, the
        pairs are stored as one run. The options are named as the command's flags are. Ctrl-C
        raises `BenchInterrupted`, which has what was known by then.
        """
        from kstore.measuring.bench import bench
        from kstore.measuring.options import BenchOptions

        refuse_unknown(options, BenchOptions.__annotations__)
        repository = self._repository
        return bench(base, head, options, repository if keep else None, repository.progress)

    def bisect(
        self, good: str, bad: str, *, keep: bool = True, **options: Unpack[BenchOptions]
    ) -> Bisection:
        """Finds the commit between `good` and `bad` that moved `benchmark`, with `bench`'s options.

        Results in the store narrow the search. Ctrl-C raises `BisectInterrupted`.
        """
        from kstore.measuring.bisecting import bisect
        from kstore.measuring.options import BenchOptions

        refuse_unknown(options, BenchOptions.__annotations__)
        return bisect(good, bad, options, self._repository, keep, self._repository.progress)
