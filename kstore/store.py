"""The public `Store`, which opens the parts below it and joins them.

Importing costs more than most commands do, so each method imports what it uses.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, overload

from kstore.core.model.errors import InputError
from kstore.core.model.progress import Progress
from kstore.core.storage.repository import (
    STORE_FOLDER,
    Repository,
    create_store,
    find_store,
    open_store,
)

if TYPE_CHECKING:
    from contextlib import AbstractContextManager
    from datetime import datetime, timedelta

    from kstore.bench.ci.report import CiReport
    from kstore.bench.formats.files import ResultSource
    from kstore.bench.formats.options import Imported
    from kstore.bench.importing.recorder import Batch, Recorder
    from kstore.bench.importing.recording import Measured
    from kstore.bench.measuring.bisecting import Bisection
    from kstore.bench.measuring.rerunning import Attempt
    from kstore.bench.project import Workspace
    from kstore.bench.series.comparison import Comparison
    from kstore.bench.series.history import Series
    from kstore.bench.settings import Setting, Settings
    from kstore.core.evidence.corrections import CurrentPolicy
    from kstore.core.evidence.key_files import PrivateKeySource, PublicKeySource
    from kstore.core.evidence.reruns import Rerun
    from kstore.core.evidence.run_verification import RunVerification
    from kstore.core.evidence.signing import Signed
    from kstore.core.evidence.submissions import Submitted
    from kstore.core.evidence.trust import TrustedKey, UntrustedKey, Voided
    from kstore.core.maintenance.collection import Collected, RemoteCollected
    from kstore.core.maintenance.mirrors import RemoteVerification
    from kstore.core.maintenance.purge import Purge
    from kstore.core.maintenance.repair import Repaired, RepairedVerification
    from kstore.core.maintenance.verification import Verification
    from kstore.core.manifests.adding import Added, BlobSource, BlobSources, Digested, Validation
    from kstore.core.manifests.candidates import Code
    from kstore.core.manifests.sources import Source
    from kstore.core.model.json_values import JsonObject
    from kstore.core.model.keys import PrivateKey, PublicKey
    from kstore.core.queries.best import Leaders, TermToDrop
    from kstore.core.queries.diff import Diff
    from kstore.core.queries.dossier import Dossier
    from kstore.core.queries.refs import Ref, RefUpdate
    from kstore.core.queries.status import Status
    from kstore.core.ranking.group_facts import GroupFacts
    from kstore.core.ranking.rows import RunRow
    from kstore.core.ranking.standings import Standing
    from kstore.core.sync.bundling import Bundled
    from kstore.core.sync.pull import Chooser
    from kstore.core.sync.remotes import Remote
    from kstore.core.sync.results import Pulled, Pushed
    from kstore.core.sync.sealing import Sealed
    from kstore.core.sync.transports.base import Transport, WritableTransport
    from kstore.web.server.running import Server
    from kstore.web.site.publishing import SiteSummary

StrPath = str | os.PathLike[str]


class Store:
    """A store holds benchmark evidence. Make one with `init`, `open`, `find`, `memory` or `clone`.

    Each command has a method of its name. None prints or exits, and all that they raise is a
    `KstoreError`. Threads may share one `Store`, and processes one folder.
    """

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self.path = repository.path
        """The folder that holds the head file, or None for a store in memory."""

    @classmethod
    def init(
        cls, path: StrPath = STORE_FOLDER, *, workers: int = 0, progress: Progress | None = None
    ) -> Self:
        """Makes the folder `path` a store, or opens the store that is already there.

        `workers` is the number of child processes that bulk work may use, and by default there are
        none. `progress` is called during long work with the task's name, the amount done, and the
        total if that is known. `open`, `find`, `memory` and `clone` take both too.
        """
        return cls(create_store(Path(path), workers, progress))

    @classmethod
    def open(cls, path: StrPath, *, workers: int = 0, progress: Progress | None = None) -> Self:
        """Opens the store that is the folder `path`, or the `.kstore` in that folder.

        Raises `StoreError` if there is none, and `NewerFormatError` if a later kstore has written
        it.
        """
        return cls(open_store(Path(path), workers, progress))

    @classmethod
    def find(
        cls, start: StrPath = ".", *, workers: int = 0, progress: Progress | None = None
    ) -> Self:
        """Opens the nearest store at or above the folder `start`, or raises `StoreError`."""
        return cls.open(find_store(Path(start)), workers=workers, progress=progress)

    @classmethod
    def memory(cls, *, workers: int = 0, progress: Progress | None = None) -> Self:
        """Makes an empty store that writes no folder, and lasts until it is closed."""
        return cls(Repository(None, workers, progress))

    def close(self) -> None:
        """Closes the store, as the end of a `with` block does. All writes are durable already."""
        self._repository.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Store {self._repository.files.location}>"

    def add(self, *sources: Source, submission: bool = False, dry_run: bool = False) -> Added:
        """Stores manifests and signed statements: all of them, durably, or none.

        A source is a mapping, the path of a file or a folder, bytes, a stream, or an iterable of
        those. Files hold JSON, JSON Lines or YAML, and may be compressed. Adding what the store has
        already changes nothing. With `dry_run`, the result is the same but nothing is stored.

        With `submission`, each file must be one that `submit` has written, and nothing else that a
        stranger sends is taken. The counts and the digests are then those of the submitted runs.

        Raises `InvalidInputError`, whose `problems` give the file, line and field of each fault.
        """
        if submission:
            from kstore.core.evidence.submissions import add_submissions

            return add_submissions(self._repository, sources, dry_run)
        from kstore.core.manifests.adding import add
        from kstore.core.queries.diff import placements

        return add(self._repository, sources, placements, dry_run)

    def submit(
        self,
        source: StrPath,
        *,
        like: str,
        output: StrPath,
        name: str | None = None,
        author: str | None = None,
        license: str | None = None,
        language: str | None = None,
        config: Mapping[str, object] | None = None,
    ) -> Submitted:
        """Writes a file, `output`, that asks for the file `source` to be measured in a group.

        `like` is any run of that group. The submission claims no value, needs no key, and changes
        nothing in this store. `name` is by default that of the source's file.
        """
        from kstore.core.evidence.submissions import submit

        return submit(
            self._repository,
            Path(source),
            like,
            Path(output),
            name=name,
            author=author,
            license=license,
            language=language,
            config=config,
        )

    def add_blob(self, *sources: BlobSources, dry_run: bool = False) -> Added:
        """Stores raw samples or logs as blobs, which `cat` gives back by their digests.

        Each path, `bytes` or stream is one blob of at most 1 GiB, also within an iterable. A
        private key is refused, and then nothing is stored. With `dry_run`, the result is the same
        but nothing is stored.
        """
        from kstore.core.manifests.adding import add_blobs

        return add_blobs(self._repository, sources, dry_run)

    @staticmethod
    def validate(*sources: Source, workers: int = 0) -> Validation:
        """Makes the checks of `add` without a store, and returns the errors rather than raise.

        `workers` is the number of child processes that may share the work.
        """
        from kstore.core.manifests.adding import validate

        return validate(sources, workers)

    @staticmethod
    def digest(*sources: Source, workers: int = 0) -> list[Digested]:
        """Returns the digest of each distinct manifest and statement in the sources, in order.

        The sources are those of `add`, and an invalid one raises `InvalidInputError`. No store is
        needed.
        """
        from kstore.core.manifests.adding import digest

        return digest(sources, workers)

    @staticmethod
    def canon(source: BlobSource | Mapping[str, Any] | Sequence[Any]) -> bytes:
        """Returns the canonical JSON of a mapping, a list, or a JSON file, bytes or stream."""
        from kstore.core.manifests.adding import canon

        return canon(source)

    def show(self, rev: str) -> Dossier:
        """Returns all that the store knows about a run, any other object, or a group.

        `rev` is a ref, a digest or its first digits, a manifest's name, or a comparison key.
        """
        from kstore.core.queries.dossier import dossier
        from kstore.core.queries.names import resolve

        return self._repository.read(lambda view: dossier(view, resolve(view, rev)), whole=False)

    def cat(self, rev: str) -> bytes:
        """Returns the exact bytes whose sha256 is the object's digest."""
        return b"".join(self.cat_chunks(rev))

    def cat_chunks(self, rev: str) -> Iterator[bytes]:
        """Returns `cat`'s bytes in pieces. A large blob is checked before the first piece."""
        from kstore.core.queries.export import hashed_chunks

        return hashed_chunks(self._repository, rev)

    def source(self, run: str) -> bytes:
        """Returns the source that a run measured.

        If the store lacks it, the `NotFoundError` has the run's link to it, if there is one.
        """
        from kstore.core.queries.candidates import source

        return self._repository.read(lambda view: source(view, run), whole=False)

    def log(
        self,
        group: str | Iterable[str] | None = None,
        *terms: str | Iterable[str],
        records: bool = False,
        limit: int | None = None,
    ) -> list[RunRow]:
        """Lists the runs that match the terms of a `query`, newest first, and `limit` at most.

        `group` keeps the runs of one group, named as for `rank`. If it names none, it is a term.
        `records` keeps the runs that beat every earlier run of their group, each as a `RecordRow`.
        """
        from kstore.core.queries.listings import log

        given = flattened([group or (), *terms])
        return self._repository.read(lambda view: log(view, given, records, limit))

    def query(self, *terms: str | Iterable[str], limit: int | None = None) -> list[RunRow]:
        """Lists the runs that match all terms, such as `gpu:B200`: the newest `limit` of them.

        A `kind:` term can ask for manifests of another kind.
        """
        from kstore.core.queries.listings import matching_rows

        given = flattened(terms)
        return self._repository.read(lambda view: matching_rows(view, given, limit))

    def count(self, *terms: str | Iterable[str]) -> int:
        """Counts the rows of a `query`, without making them."""
        from kstore.core.queries.listings import count_matches

        given = flattened(terms)
        return self._repository.read(lambda view: count_matches(view, given))

    def iter_query(self, *terms: str | Iterable[str]) -> Iterator[RunRow]:
        """Returns the rows of `query`, made a page at a time. No lock is held between pages."""
        from kstore.core.queries.listings import paged_rows

        return paged_rows(self._repository, flattened(terms))

    def best(
        self,
        *terms: str | Iterable[str],
        near: bool = False,
        where: str | Iterable[str] = (),
        over: str | None = None,
        limit: int | None = None,
    ) -> Leaders:
        """Finds the leader of each group that fits the terms, and at most `limit` of them.

        A near fit differs in a size, a dtype or the hardware, and says how. Near fits follow the
        exact ones with `near`, and are the answer if there are none. `where` gives bounds, as in
        `rank`. With `over`, an axis, the rows are in order of its size, each as a `SweepRow`.
        """
        from kstore.core.queries.best import best

        given, bounds = flattened(terms), flattened([where])
        return self._repository.read(lambda view: best(view, given, bounds, near, over, limit))

    def score(
        self,
        *terms: str | Iterable[str],
        baseline: str | None = None,
        checkout: StrPath | Workspace | None = None,
    ) -> list[Standing]:
        """Counts each contender's wins in the matching groups, and its speed-ups on a baseline.

        `baseline` names a contender or a revision. With `checkout`, a folder of the project, it
        can also be any name that git resolves there.
        """
        from kstore.bench.series.naming import score
        from kstore.bench.series.table import SeriesTable

        given, workspace = flattened(terms), _workspace(checkout)
        return self._repository.read(lambda v: score(SeriesTable(v, workspace), given, baseline))

    def terms_to_drop(self, *terms: str | Iterable[str], best: bool = False) -> list[TermToDrop]:
        """Names the terms that keep a query from any run, or with `best` from any exact fit."""
        from kstore.core.queries.best import terms_to_drop

        given = flattened(terms)
        return self._repository.read(lambda view: terms_to_drop(view, given, best))

    def rank(
        self,
        group: str,
        *,
        require: str | None = None,
        metric: str | None = None,
        where: str | Iterable[str] = (),
        pareto: bool = False,
        limit: int | None = None,
    ) -> list[RunRow]:
        """Returns a group's leaderboard and then its ineligible runs, `limit` rows at most.

        `group` is a ref, a comparison key or its first digits, or any run in the group. `require`
        is the lowest evidence level that may rank. In a serving group, `metric` picks the metric to
        rank on, `where` gives bounds such as `ttft_ms:p99<=500`, and `pareto` keeps only the runs
        that no other beats.
        """
        from kstore.core.evidence.policy import level_named
        from kstore.core.queries.names import resolve_group
        from kstore.core.ranking.leaderboard import leaderboard

        level, bounds = None if require is None else level_named(require), flattened([where])
        return self._repository.read(
            lambda view: leaderboard(
                view, resolve_group(view, group), level, metric, limit, bounds, pareto
            )
        )

    def describe(self, group: str) -> GroupFacts:
        """Returns what a group measures: its title, hardware, dtypes, axes and shapes."""
        from kstore.core.queries.names import resolve_group
        from kstore.core.ranking.group_facts import FactsReader

        return self._repository.read(lambda v: FactsReader(v).facts(resolve_group(v, group)))

    def refs(self, prefix: str = "") -> list[Ref]:
        """Lists the named refs, and then the groups' refs, whose names start with `prefix`."""
        from kstore.core.queries.refs import list_refs

        return self._repository.read(lambda view: list_refs(view, prefix))

    def ref_log(self, name: str) -> list[RefUpdate]:
        """Returns every update of a named ref, trusted or not, newest first."""
        from kstore.core.queries.refs import ref_log

        return self._repository.read(lambda view: ref_log(view, name))

    def complete(self, prefix: str) -> list[str]:
        """Returns some of the refs, names and digests that start with `prefix`, for completion."""
        from kstore.core.queries.names import completions

        return self._repository.read(lambda view: completions(view, prefix))

    @overload
    def diff(self, left: str, right: str) -> Diff: ...

    @overload
    def diff(self, left: str, right: str, *, source: Literal[True]) -> str: ...

    def diff(self, left: str, right: str, *, source: bool = False) -> Diff | str:
        """Finds the fields in which two manifests differ.

        For two runs, it also gives the ratio of their values, or why they cannot be compared.
        With `source`, it returns a unified diff of their sources, which is empty if they are equal.
        """
        from kstore.core.queries.candidates import source_diff
        from kstore.core.queries.diff import diff
        from kstore.core.queries.names import resolve_object

        if source:
            return self._repository.read(lambda view: source_diff(view, left, right))
        return self._repository.read(
            lambda view: diff(view, resolve_object(view, left), resolve_object(view, right))
        )

    def template(self, run: str) -> JsonObject:
        """Returns manifests to fill in and `add`, whose run will join the group of `run`."""
        from kstore.core.queries.names import resolve_run
        from kstore.core.queries.template import template

        return self._repository.read(lambda view: template(view, resolve_run(view, run).digest))

    def status(self) -> Status:
        """Returns the store's counts and size, and the fingerprint of its set of objects."""
        from kstore.core.queries.status import store_status

        return store_status(self._repository)

    def export(
        self, *terms: str | Iterable[str], format: str = "jsonl", checkout: StrPath | None = None
    ) -> Iterator[bytes]:
        """Yields the matching manifests and what they refer to, as JSON Lines that `add` reads.

        With the format `parquet` or `csv`, it yields the pieces of such a file of `table`'s rows,
        and `checkout` is as in `table`.
        """
        if format != "jsonl":
            from kstore.bench.series.flat_rows import table_chunks

            return table_chunks(self._repository, flattened(terms), format, _workspace(checkout))
        from kstore.core.queries.export import exported_lines

        return (line + b"\n" for line in exported_lines(self._repository, flattened(terms)))

    def export_to(
        self,
        path: StrPath,
        *terms: str | Iterable[str],
        format: str | None = None,
        checkout: StrPath | None = None,
    ) -> str:
        """Writes an `export` to a file in bounded memory, and returns the format that it has.

        Without a `format`, a name that ends in `.parquet` or `.csv` decides.
        """
        from kstore.bench.series.flat_rows import write_export

        workspace = _workspace(checkout)
        return write_export(self._repository, flattened(terms), Path(path), format, workspace)

    def table(self, *terms: str | Iterable[str], checkout: StrPath | None = None) -> Any:
        """Returns a `pyarrow.Table` with one flat row for each matching run.

        With `checkout`, a folder of the project, its settings rename testbeds and name the default
        branch. The method needs `kstore[tables]`.
        """
        from kstore.bench.series.flat_rows import arrow_table

        return arrow_table(self._repository, flattened(terms), _workspace(checkout))

    def has_statements_or_blobs(self) -> bool:
        """Tells whether the store holds objects that `export` leaves out, and `bundle` carries."""

        return self._repository.read(lambda view: view.objects.has_statements_or_blobs())

    def sign(self, *runs: str | Iterable[str], key: PrivateKeySource) -> Signed:
        """Signs the statement "I executed these runs". A runner's key makes them verified.

        In every method that signs, `key` is a `PrivateKey`, a key file's path, or its text.
        """
        from kstore.core.evidence.signing import sign_runs

        return sign_runs(self._repository, flattened(runs), key)

    def attest(self, run: str, *, type: str, note: str = "", key: PrivateKeySource) -> Signed:
        """Signs a remark about a run, with any key. The remark changes no rank and no level.

        `type` is `reproduced`, `could_not_reproduce`, `environment_note` or `regression_observed`,
        and `note` is free text.
        """
        from kstore.core.evidence.signing import attest

        return attest(self._repository, run, type, note, key)

    def retract(
        self,
        run: str | None = None,
        *,
        matching: str | Iterable[str] = (),
        reason: str,
        key: PrivateKeySource,
    ) -> Signed:
        """As a root, takes runs out of ranks and records. They stay in the store.

        Give either one `run`, or in `matching` the terms of a `query`. Readers see the `reason`.
        """
        from kstore.core.evidence.corrections import retract

        return retract(self._repository, run, flattened([matching]), reason, key)

    def supersede(self, old: str, new: str, *, reason: str, key: PrivateKeySource) -> Signed:
        """As a root, takes the run `old` out of ranks and records in favour of the run `new`.

        Both stay in the store, and are shown with the `reason`.
        """
        from kstore.core.evidence.corrections import supersede

        return supersede(self._repository, old, new, reason, key)

    def relabel(self, source: Source, *, key: PrivateKeySource) -> Signed:
        """As a root, stores other metadata for known digests, and makes it the one shown.

        `source` holds the manifests with their new metadata, in any form that `add` takes.
        """
        from kstore.core.evidence.corrections import relabel

        return relabel(self._repository, source, key)

    def ref_set(self, name: str, target: str, *, key: PrivateKeySource) -> Signed:
        """As a root, points the ref `name` at `target`: a group, a run or a revision.

        A ref that two roots have set at once has one target again afterwards.
        """
        from kstore.core.evidence.corrections import set_ref

        return set_ref(self._repository, name, target, key)

    def ref_delete(self, name: str, *, key: PrivateKeySource) -> Signed:
        """As a root, deletes a named ref. Its log stays."""
        from kstore.core.evidence.corrections import delete_ref

        return delete_ref(self._repository, name, key)

    @overload
    def rerun(
        self,
        run: str,
        *,
        key: PrivateKeySource,
        result: Source | None = None,
        command: Sequence[StrPath] | None = None,
        timeout: float | None = None,
        mount: Sequence[StrPath] = (),
        env: Sequence[str] = (),
        network: bool = False,
        sandbox: bool = True,
        select: str | None = None,
        format: str | None = None,
        unit: str | None = None,
        keep_file: bool = False,
    ) -> Rerun: ...

    @overload
    def rerun(
        self,
        run: str | Iterable[str] = (),
        *,
        key: PrivateKeySource,
        pending: Literal[True],
        limit: int | None = None,
        report: Callable[[Attempt], None] | None = None,
        command: Sequence[StrPath] | None = None,
        timeout: float | None = None,
        mount: Sequence[StrPath] = (),
        env: Sequence[str] = (),
        network: bool = False,
        sandbox: bool = True,
        select: str | None = None,
        format: str | None = None,
        unit: str | None = None,
        keep_file: bool = False,
    ) -> list[Attempt]: ...

    def rerun(
        self,
        run: str | Iterable[str] = (),
        *,
        key: PrivateKeySource,
        pending: bool = False,
        limit: int | None = None,
        report: Callable[[Attempt], None] | None = None,
        result: Source | None = None,
        command: Sequence[StrPath] | None = None,
        timeout: float | None = None,
        mount: Sequence[StrPath] = (),
        env: Sequence[str] = (),
        network: bool = False,
        sandbox: bool = True,
        select: str | None = None,
        format: str | None = None,
        unit: str | None = None,
        keep_file: bool = False,
    ) -> Rerun | list[Attempt]:
        """Adds a new run and signs it as a rerun of the claim `run`, whether or not it agrees.

        The new run is `result`, or what `command` prints within `timeout` seconds: a manifest, or
        a benchmark tool's output. A result of anything but the claim is refused. `select` picks one
        of several, and `format`, `unit` and `keep_file` are those of `import_results`.

        `command` is a list of arguments, and finds the claim in the variables KSTORE_CLAIM,
        KSTORE_MANIFESTS and KSTORE_SOURCE. It runs in a sandbox, unless `sandbox` is false. The
        paths in `mount`, the variables named in `env`, and `network` widen what it sees.

        With `pending`, `run` holds query terms, and `command` measures up to `limit` of the pending
        runs that match, in random order. `timeout` is then 600 by default. A run that cannot be
        measured stays pending, and raises nothing. `report` is called with each `Attempt`.
        """
        from kstore.bench.importing.rerun_results import ResultOptions
        from kstore.bench.measuring import rerunning
        from kstore.core.system.sandbox import Access

        words, options = flattened([run]), ResultOptions(select, format, unit, keep_file)
        harness = rerunning.HarnessOptions(command, timeout, Access(mount, env, network, sandbox))
        if pending and result is None:
            return rerunning.rerun_pending(
                self._repository, words, key, harness, options, limit, report
            )
        if pending or limit is not None or len(words) != 1:
            raise InputError("give one run to rerun, or `pending` and a command")
        return rerunning.rerun(self._repository, words[0], key, result, harness, options)

    @staticmethod
    def key_create(path: StrPath) -> PrivateKey:
        """Writes an OpenSSH Ed25519 pair as `path` (mode 0600) and `path.pub`. Never overwrites."""
        from kstore.core.evidence.key_files import create_key

        return create_key(path)

    def trust_root(self, public_key: PublicKeySource) -> PublicKey:
        """Pins a key as a root of this store. Pins are never synced.

        `public_key` is a `PublicKey`, the path of a `.pub` file, or its text.
        """
        from kstore.core.evidence.trust import pin_root

        return pin_root(self._repository, public_key)

    def trust_remove(self, public_key: PublicKeySource) -> PublicKey:
        """Unpins a root, given as a key or a fingerprint. What it signed stops counting here."""
        from kstore.core.evidence.trust import remove_root

        return remove_root(self._repository, public_key)

    def trust_list(self) -> list[TrustedKey]:
        """Lists the roots in the order of their chain, and then their runners."""
        from kstore.core.evidence.trust import trusted_keys

        return self._repository.read(trusted_keys)

    def trust_grant(
        self,
        public_key: PublicKeySource,
        *,
        role: Literal["runner", "sealer"] = "runner",
        operator: str | None = None,
        key: PrivateKeySource,
    ) -> Signed:
        """As a root, approves a key as a runner that `operator` controls, or as a sealer.

        A sealer can seal and nothing else, and has no operator.
        """
        from kstore.core.evidence.trust import grant

        return grant(self._repository, public_key, role, operator, key)

    def trust_revoke(
        self, public_key: PublicKeySource, *, key: PrivateKeySource, reason: str | None = None
    ) -> Signed:
        """As a root, permanently voids all that a key has signed or will sign.

        `public_key` may be a fingerprint from `trust_list`. Revoke a key that was stolen, and
        retire one that is only no longer used. `reason` is kept in the statement.
        """
        from kstore.core.evidence.trust import revoke

        return revoke(self._repository, public_key, reason, key)

    def trust_revoke_preview(self, public_key: PublicKeySource, *, key: PrivateKeySource) -> Voided:
        """Says what `trust_revoke` would void, and signs nothing."""
        from kstore.core.evidence.trust import preview_revocation

        return preview_revocation(self._repository, public_key, key)

    def trust_delegate(self, public_key: PublicKeySource, *, key: PrivateKeySource) -> Signed:
        """As a root, makes another key a root for every reader who trusts this one."""
        from kstore.core.evidence.trust import delegate

        return delegate(self._repository, public_key, key)

    def trust_retire(self, public_key: PublicKeySource, *, key: PrivateKeySource) -> Signed:
        """As a root, keeps what a key has signed so far, and voids all that it signs later.

        Every mirror that the store knows is read first, so that statements which have not been
        pulled are kept too. One that cannot be read raises `RemoteError`, and nothing is signed.
        """
        from kstore.core.evidence.trust import retire
        from kstore.core.sync.unpulled import on_every_mirror

        return retire(self._repository, public_key, key, on_every_mirror(self._repository))

    def policy_set(
        self,
        *,
        tolerance: str | None = None,
        faster_disputes: bool | None = None,
        rank_from: str | None = None,
        key: PrivateKeySource,
    ) -> Signed:
        """As a root, changes the given settings of the policy, and keeps the others.

        `tolerance` is how far a rerun may be from its claim and still agree, as text such as "10%".
        `faster_disputes` says whether a rerun that is better by more than that disputes the claim.
        `rank_from` is the lowest evidence level that ranks and sets records.
        """
        from kstore.core.evidence.corrections import set_policy

        return set_policy(self._repository, tolerance, faster_disputes, rank_from, key)

    def policy_show(self) -> CurrentPolicy:
        """Gives the policy in force, with the statements that set it."""
        from kstore.core.evidence.corrections import current_policy

        return self._repository.read(current_policy)

    cloned: Pulled | None = None
    """What the first pull brought, on the `Store` that `clone` returns."""

    @property
    def is_partial(self) -> bool:
        """Tells whether only recent results were pulled, so ranks and records may be wrong."""
        from kstore.core.storage.local import partial_mirrors

        return bool(partial_mirrors(self._repository))

    def remote_add(self, name: str, url: StrPath, *, sealed: bool = False) -> Remote:
        """Names a mirror, without contacting it. With `sealed`, every pull demands a seal."""
        from kstore.core.sync.remotes import add_remote

        return add_remote(self._repository, name, url, sealed)

    def remote_list(self) -> list[Remote]:
        """Lists the store's remotes, in the order of their names."""
        from kstore.core.sync.remotes import list_remotes

        return list_remotes(self._repository)

    def remote_remove(self, name: str) -> Remote:
        """Forgets a name, and what was remembered of its mirror. No object is removed."""
        from kstore.core.sync.remotes import remove_remote

        return remove_remote(self._repository, name)

    @classmethod
    def clone(
        cls,
        remote: StrPath,
        path: StrPath,
        *,
        trust: PublicKeySource | Iterable[PublicKeySource] | None = None,
        sealed: bool = False,
        recent: int | None = None,
        project: str | None = None,
        checkout: StrPath | None = None,
        workers: int = 0,
        progress: Progress | None = None,
    ) -> Self:
        """Makes the new or empty folder `path` a store with `remote` as `origin`, and pulls.

        `trust` gives the roots to pin, and the other options are those of `pull` and `init`. A
        clone that fails is removed, unless it got some objects, and so `pull` can finish it.
        """
        from kstore.core.sync.cloning import clone

        repository, pulled = clone(
            remote,
            Path(path),
            trust=trust,
            sealed=sealed,
            choose=_chooser(recent, project, checkout),
            workers=workers,
            progress=progress,
        )
        store = cls(repository)
        store.cloned = pulled
        return store

    def untrusted_keys(self) -> list[UntrustedKey]:
        """Lists the keys that have signed as maintainers, and are not roots here."""
        from kstore.core.evidence.trust import untrusted_keys

        return self._repository.read(untrusted_keys)

    def pull(
        self,
        remote: StrPath | None = None,
        *,
        sealed: bool = False,
        dry_run: bool = False,
        recent: int | None = None,
        project: str | None = None,
        checkout: StrPath | Workspace | None = None,
    ) -> Pulled:
        """Adds the objects that a mirror has and this store lacks, each checked as by `add`.

        `remote` is a name, a path or a URL, and by default `origin` or the only remote. If some
        objects are refused, the rest are kept and `IncompletePullError` is raised. `sealed` admits
        exactly what the mirror's seals cover, and is remembered for that mirror.

        `recent` takes only that many revisions of each testbed, of one `project` or of all, and
        leaves the store partial. They are counted back from the newest. If `checkout` names a git
        checkout, they are also counted back from the base of its commit.
        """
        from kstore.core.sync.pull import pull

        choose = _chooser(recent, project, checkout)
        with self._transport(remote) as transport:
            return pull(self._repository, transport, sealed=sealed, choose=choose, dry_run=dry_run)

    def push(
        self, remote: StrPath | None = None, *, dry_run: bool = False, token: str | None = None
    ) -> Pushed:
        """Gives a mirror the objects that it lacks, and makes the mirror if there is none.

        `token` is for `kstore serve`. By default it comes from KSTORE_TOKEN.
        """
        from kstore.core.sync.push import push

        with self._transport(remote, token) as transport:
            return push(self._repository, transport, dry_run=dry_run)

    def push_all(self, *, dry_run: bool = False) -> list[Pushed]:
        """Pushes to every remote. If some fail, `IncompletePushError` is raised after the rest."""
        from kstore.core.sync.push import push_all

        return push_all(self._repository, dry_run=dry_run)

    def verify_remote(
        self,
        remote: StrPath | None = None,
        *,
        repair: bool = False,
        accept_loss: bool = False,
        token: str | None = None,
    ) -> RemoteVerification:
        """Reads all of a mirror and checks it. With `repair`, it is mended from this store.

        A pack whose objects cannot all be recovered is replaced only with `accept_loss`.
        """
        from kstore.core.maintenance.mirrors import verify_remote

        with self._transport(remote, token) as transport:
            return verify_remote(self._repository, transport, repair, accept_loss)

    def gc_remote(self, remote: StrPath | None = None) -> RemoteCollected:
        """Deletes a mirror's unlisted packs that are a day old and hold nothing that it lacks."""
        from kstore.core.maintenance.collection import collect_remote

        with self._transport(remote) as transport:
            return collect_remote(self._repository, transport)

    def bundle(self, path: StrPath, *terms: str | Iterable[str]) -> Bundled:
        """Writes the store as one file; given query terms, only what those runs need to verify."""
        from kstore.core.sync.bundling import write_bundle

        return write_bundle(self._repository, Path(path), flattened(terms))

    def seal(self, key: PrivateKeySource, *, expires: str | timedelta = "30d") -> Sealed:
        """As a root or a sealer, signs for all that the store holds.

        Readers who demand a seal refuse a mirror once its newest seal `expires`.
        """
        from kstore.core.evidence.key_files import load_private_key
        from kstore.core.sync.sealing import seal

        return seal(self._repository, load_private_key(key), expires)

    def _transport(self, remote: StrPath | None, token: str | None = None) -> Transport:
        from kstore.core.sync.remotes import open_remote

        return open_remote(self._repository, remote, token)

    @overload
    def verify(self, run: None = None, *, quick: bool = False) -> Verification: ...

    @overload
    def verify(
        self, *, repair: Literal[True], remote: StrPath | None = None, accept_loss: bool = False
    ) -> RepairedVerification: ...

    @overload
    def verify(self, run: str, *, require: str | None = None) -> RunVerification: ...

    def verify(
        self,
        run: str | None = None,
        *,
        quick: bool = False,
        require: str | None = None,
        repair: bool = False,
        remote: StrPath | None = None,
        accept_loss: bool = False,
    ) -> Verification | RunVerification:
        """Checks the whole store, with `quick` only its hashes; or follows a `run` to a root.

        What is wrong is returned, not raised. `require` is the level that the run must reach.
        With `repair`, the method of that name is given `remote` and `accept_loss` first.
        """
        if repair and (run is not None or quick):
            raise InputError(
                "a repair checks the whole store in full; it takes no run and is not quick"
            )
        if not repair and (remote is not None or accept_loss):
            raise InputError("a remote and accept_loss belong to a repair; give repair=True")
        if run is not None:
            from kstore.core.evidence.policy import level_named
            from kstore.core.evidence.run_verification import verify_run
            from kstore.core.queries.names import resolve_run

            level = None if require is None else level_named(require)
            return self._repository.read(
                lambda view: verify_run(view, resolve_run(view, run), level), whole=False
            )
        if require is not None:
            raise InputError("a required level applies to one run; name the run")
        if repair:
            from kstore.core.maintenance.repair import repair_and_verify

            return repair_and_verify(self._repository, remote, accept_loss)
        from kstore.core.maintenance.verification import verify_store

        return verify_store(self._repository, quick)

    def repair(self, remote: StrPath | None = None, *, accept_loss: bool = False) -> Repaired:
        """Rewrites damaged packs with what can be salvaged or fetched, and rebuilds a lost head.

        A pack with objects that cannot be recovered is left as it is, unless `accept_loss` is set.
        """
        from kstore.core.maintenance.repair import repair

        return repair(self._repository, remote, accept_loss)

    def gc(self) -> Collected:
        """Merges packs, and removes what crashes left behind. No object is ever dropped."""
        from kstore.core.maintenance.collection import collect

        return collect(self._repository)

    def purge(
        self,
        *revs: str | Iterable[str],
        reason: str | None = None,
        key: PrivateKeySource | None = None,
        matching: str | Iterable[str] = (),
        containing: str | None = None,
        variants: str | Iterable[str] = (),
        keep_files: bool = False,
        dry_run: bool = False,
    ) -> Purge:
        """As a root, removes objects for good. A dry run needs no reason or key.

        It takes the `revs`, the runs `matching` all terms, every object `containing` a text, and
        single editions by their ids in `variants`. Unless `keep_files` is set, the blobs that only
        these manifests name go too.
        """
        from kstore.core.maintenance.purge import PurgeRequest, purge

        request = PurgeRequest(
            flattened(revs), flattened([matching]), flattened([variants]), containing, keep_files
        )
        return purge(self._repository, request, reason, key, dry_run)

    def import_results(
        self,
        *sources: ResultSource,
        format: str | None = None,
        checkout: StrPath | Workspace | None = None,
        revision: str | None = None,
        project: str | None = None,
        branch: str | None = None,
        variant: str | None = None,
        suite: str | None = None,
        testbed: str | None = None,
        observed_at: str | datetime | None = None,
        unit: str | None = None,
        better: Setting = None,
        protocol: StrPath | Mapping[str, Any] | None = None,
        environment: StrPath | Mapping[str, Any] | None = None,
        like: str | None = None,
        select: str | None = None,
        hardware: str | None = None,
        model: str | None = None,
        dataset: str | None = None,
        keep_file: bool = False,
        dry_run: bool = False,
    ) -> Imported:
        """Makes runs of benchmark tools' output: all of it, or on an error none.

        A source is a file, a folder, bytes, a stream or parsed JSON. Its format is detected,
        unless `format` names it.

        `revision`, `project`, `branch`, `variant`, `suite`, `testbed` and `observed_at` say what
        the runs are filed under. What they leave open comes from the file, and then from
        `checkout`, a folder of the project. Only with `checkout` does kstore ask git, or read the
        project's settings and CI's variables.

        `unit` is for values that have none, and `better` is `"lower"`, `"higher"` or
        `"PATTERN=higher"`. `protocol` and `environment` are each a manifest, its file, or its
        name in the store. With `like`, the results join that run's group, and `select` says which
        result is meant if several could be. `hardware`, `model` and `dataset` say what the file
        of a serving run does not. `keep_file` also stores the file, which a push then publishes.
        """
        from kstore.bench.formats.files import result_files
        from kstore.bench.formats.options import ImportOptions
        from kstore.bench.importing.storing import import_files

        options = ImportOptions(
            format=format,
            checkout=_workspace(checkout),
            revision=revision,
            project=project,
            branch=branch,
            variant=variant,
            suite=suite,
            testbed=testbed,
            observed_at=observed_at,
            unit=unit,
            better=better,
            protocol=protocol,
            environment=environment,
            like=like,
            select=select,
            hardware=hardware,
            model=model,
            dataset=dataset,
            keep_file=keep_file,
        )
        files = (file for source in sources for file in result_files(source))
        return import_files(self._repository, files, options, dry_run)

    def record(
        self,
        name: str,
        value: Measured,
        unit: str = "",
        *,
        parameters: Mapping[str, object] | None = None,
        like: str | None = None,
        source: Code | None = None,
        config: Mapping[str, object] | None = None,
        parent: str | None = None,
        language: str | None = None,
        status: str | None = None,
        message: str | None = None,
        labels: Mapping[str, object] | None = None,
        better: Literal["lower", "higher", "unknown"] | None = None,
        metric: str | None = None,
        statistic: str | None = None,
        observed_at: str | datetime | None = None,
        checkout: StrPath | None = None,
        revision: str | None = None,
        project: str | None = None,
        branch: str | None = None,
        variant: str | None = None,
        suite: str | None = None,
        testbed: str | None = None,
    ) -> RunRow:
        """Stores one measurement, which is a value or a list of samples, and returns its row.

        `name` and `parameters` say which benchmark it is, and `labels` are further facts about the
        run. With `like`, it joins that run's group, and `name` is that of what was measured. A run
        whose `status` is not `passed` keeps no value, and `message` says why it failed.

        `source` is the measured code, as text, bytes or a `Path`, in the given `language`. `config`
        holds its settings as JSON scalars, and gains the `parameters` that the group of `like`
        lacks. `parent` is the run that it was derived from.

        Without a `testbed`, the run is filed under this machine's processor and GPU, and `like`
        refuses a group of another model. The group's own `testbed` joins it all the same.

        `better` and `metric` are needed only where `unit` does not imply them. `statistic` says
        what the value is, or what to take of the samples (by default their median). With `like`,
        these three must agree with the group. `observed_at` is by default now. The other arguments
        are those of `import_results`, so without `checkout` no settings are read and no process is
        started.
        """
        from kstore.bench.formats.options import ImportOptions
        from kstore.bench.importing.recording import measurement

        options = ImportOptions(
            like=like,
            checkout=_workspace(checkout),
            revision=revision,
            project=project,
            branch=branch,
            variant=variant,
            suite=suite,
            testbed=testbed,
        )
        given = measurement(
            name,
            value,
            unit,
            options,
            parameters=parameters,
            source=source,
            config=config,
            parent=parent,
            language=language,
            labels=labels,
            status=status,
            message=message,
            better=better,
            metric=metric,
            statistic=statistic,
            observed_at=observed_at,
        )
        return self._recorder.record(given)

    def batch(self) -> AbstractContextManager[Batch]:
        """Collects records, manifests and blobs in a `with` block, and writes them at its end.

        That is one durable write, and none if the block raises. Until then the store is not locked,
        and nobody sees what the batch holds, not even `measured`.
        """
        return self._recorder.batch()

    @cached_property
    def _recorder(self) -> Recorder:
        from kstore.bench.importing.recorder import Recorder

        return Recorder(self._repository)

    def measured(
        self, *, like: str, source: Code | None = None, config: Mapping[str, object] | None = None
    ) -> list[RunRow]:
        """Lists the runs of one source and config in the group of `like`, newest first.

        Runs that failed count too, so a search can skip all that it has tried. Without `source`,
        it lists the runs that were recorded with this config and no source.
        """
        return self._recorder.measured(like, source, config)

    def compare(
        self,
        base: ResultSource | None = None,
        head: ResultSource | None = None,
        *,
        threshold: Setting = None,
        better: Setting = None,
        base_branch: str | None = None,
        project: str | None = None,
        testbed: str | None = None,
        format: str | None = None,
        unit: str | None = None,
        stored_only: bool = False,
        checkout: StrPath | Workspace | None = None,
    ) -> Comparison:
        """Judges each benchmark of `head` against `base`: two revisions, or two result files.

        A lone revision is the head, and the base is then its nearest ancestor with results on
        `base_branch`, or on the default branch. With no revision, the head is the checkout's.

        `threshold` is the smallest change that matters: `5%`, 0.05 or `PATTERN=20%`. `better` is
        `lower` or `higher` for metrics of unknown direction, or `PATTERN=lower` to override one.
        `project` and `testbed` narrow the results. `format` and `unit` are for reading files.
        With `stored_only`, no side is taken for a file, which suits names from a stranger.

        `checkout` is a folder of the project. Only with it does the comparison use git's names and
        ancestry, CI's variables, and the budgets, thresholds and renames of `kstore.toml`.
        """
        from kstore.bench.series.comparing import CompareOptions, compare

        options = CompareOptions(threshold, better, base_branch, project, testbed, format, unit)
        return compare(self._repository, _workspace(checkout), base, head, options, stored_only)

    def history(
        self,
        *terms: str | Iterable[str],
        project: str | None = None,
        branch: str | None = None,
        threshold: Setting = None,
        checkout: StrPath | Workspace | None = None,
    ) -> list[Series]:
        """Gives each matching benchmark's values over revisions, and its change points.

        A term is a benchmark's name, or one of `query`. The revisions are those of `branch`, or of
        the default one. `threshold` and `checkout` are as in `compare`.
        """
        from kstore.bench.series.history import history
        from kstore.bench.series.table import SeriesTable

        wanted, workspace = flattened(terms), _workspace(checkout)
        return self._repository.read(
            lambda view: history(
                SeriesTable(view, workspace),
                wanted,
                project=project,
                branch=branch,
                threshold=threshold,
            )
        )

    def bench(
        self,
        base: str | None = None,
        head: str | None = None,
        *,
        base_branch: str | None = None,
        command: str | Sequence[StrPath] | None = None,
        build: str | None = None,
        time: bool = False,
        together: bool = False,
        rounds: int | None = None,
        max_time: str | float | timedelta | None = None,
        benchmark: str | Sequence[str] | None = None,
        threshold: Setting = None,
        better: Setting = None,
        format: str | None = None,
        unit: str | None = None,
        project: str | None = None,
        testbed: str | None = None,
        hidden_variables: Sequence[str] = (),
        keep: bool = True,
        checkout: StrPath | None = None,
    ) -> Comparison:
        """Checks out two git revisions, and runs `command` on them in pairs until it can judge.

        The head is the working tree by default, and the base is its merge base with `base_branch`.
        `checkout` is a folder of the project, by default the current one. The commands run in each
        side's copy of it, or come from the project's settings and run at the top.

        `build` is a shell line that runs once for each side. `command` is a list of words or a
        shell line, which prints results or writes them to `{out}`. `format` and `unit` help to
        read them, and with `time` the command itself is timed. Neither command gets the
        environment's `hidden_variables`. `together` runs both sides at once on one core.

        Measuring ends when the pairs decide, after `rounds` pairs, or after `max_time`, which is
        `"10m"` by default. Only the benchmarks that match a pattern in `benchmark` are judged,
        with `threshold` and `better` as in `compare`. With `keep`, the pairs are stored as one
        run, under `project` and `testbed`.

        A side that fails raises `SideError`. Ctrl-C raises `BenchInterrupted`, which has what was
        known by then.
        """
        from kstore.bench.measuring.bench import bench
        from kstore.bench.measuring.plan import make_plan
        from kstore.bench.project import Workspace

        plan = make_plan(
            Workspace.at(checkout),
            command=command,
            build=build,
            time=time,
            together=together,
            rounds=rounds,
            max_time=max_time,
            benchmark=benchmark,
            threshold=threshold,
            better=better,
            format=format,
            unit=unit,
            project=project,
            testbed=testbed,
            hidden_variables=hidden_variables,
        )
        keep_in, progress = self._repository if keep else None, self._repository.progress
        return bench(plan, base, head, base_branch=base_branch, keep_in=keep_in, progress=progress)

    def bisect(
        self,
        good: str,
        bad: str,
        *,
        command: str | Sequence[StrPath] | None = None,
        build: str | None = None,
        time: bool = False,
        together: bool = False,
        rounds: int | None = None,
        max_time: str | float | timedelta | None = None,
        benchmark: str | Sequence[str] | None = None,
        threshold: Setting = None,
        better: Setting = None,
        format: str | None = None,
        unit: str | None = None,
        project: str | None = None,
        testbed: str | None = None,
        hidden_variables: Sequence[str] = (),
        keep: bool = True,
        checkout: StrPath | None = None,
    ) -> Bisection:
        """Finds the commit between `good` and `bad` that moved a benchmark.

        Commits are measured as by `bench`, whose arguments these are, and those that fail are
        skipped. Of the benchmarks that match `benchmark`, the search follows the one that got
        worst. Results in the store narrow it, and with `keep` the store gets the pairs that confirm
        the answer. Ctrl-C raises `BisectInterrupted`, which has the commits still suspected.
        """
        from kstore.bench.measuring.bisecting import bisect
        from kstore.bench.measuring.plan import make_plan
        from kstore.bench.project import Workspace

        plan = make_plan(
            Workspace.at(checkout),
            command=command,
            build=build,
            time=time,
            together=together,
            rounds=rounds,
            max_time=max_time,
            benchmark=benchmark,
            threshold=threshold,
            better=better,
            format=format,
            unit=unit,
            project=project,
            testbed=testbed,
            hidden_variables=hidden_variables,
        )
        return bisect(self._repository, plan, good, bad, keep=keep)

    @classmethod
    def ci(
        cls,
        *sources: ResultSource,
        mirror: StrPath | None = None,
        testbed: str | None = None,
        project: str | None = None,
        suite: str | None = None,
        variant: str | None = None,
        format: str | None = None,
        unit: str | None = None,
        threshold: Setting = None,
        better: Setting = None,
        fail_on: Sequence[str] | None = None,
        max_time: str | float | timedelta | None = None,
        together: bool = False,
        trust: Sequence[PublicKeySource] = (),
        keep_file: bool = False,
        push: bool = True,
        comment: bool = True,
        workers: int = 0,
        progress: Progress | None = None,
    ) -> CiReport:
        """Compares the current checkout's results with the mirror's, reports, and pushes them.

        Without sources it runs the `command` of `kstore.toml`, whose settings the arguments
        override. It works in a temporary store, with `workers` and `progress` as in `init`, and
        pins the keys in `trust` there as roots, so that their retractions count.

        `mirror` holds the history, by default on the branch `kstore` of the checkout's origin.
        `testbed` is by default the runner's system and architecture. `project`, `suite`, `variant`,
        `format`, `unit` and `keep_file` are as in `import_results`, and `threshold` and `better` as
        in `compare`. The gates in `fail_on`, by default `regression`, decide the report's `ok`.
        A suspected regression is measured again, with `max_time` and `together` as in `bench`.

        With `push`, a job on the default branch pushes its results, and raises `PublishingError`,
        which has the report, if it cannot. With `comment`, it comments on its pull request.
        """
        from kstore.bench.ci.job import CiOptions, run_job
        from kstore.bench.project import Workspace

        options = CiOptions(
            mirror=mirror,
            testbed=testbed,
            project=project,
            suite=suite,
            variant=variant,
            format=format,
            unit=unit,
            threshold=threshold,
            better=better,
            fail_on=fail_on,
            max_time=max_time,
            together=together,
            trust=trust,
            keep_file=keep_file,
            push=push,
            comment=comment,
            workers=workers,
            progress=progress,
        )
        return run_job(Workspace.at(), sources, options, _page_changes)

    def site(
        self,
        directory: StrPath,
        *,
        title: str | None = None,
        lean: bool = False,
        checkout: StrPath | None = None,
    ) -> SiteSummary:
        """Writes the store as static pages, and makes `directory` a mirror too.

        Only files that changed are written, and files that kstore did not write are left alone.
        `title` heads every page. `lean` writes no page for each imported run, and continues the
        charts of an earlier build. With `checkout`, a folder of the project, the pages follow its
        `kstore.toml`.
        """
        from kstore.web.site.pages import SiteOptions
        from kstore.web.site.publishing import write_site

        options = SiteOptions(title, _workspace(checkout).settings, lean)
        return write_site(self._repository, directory, options)

    def serve(
        self,
        host: str = "127.0.0.1",
        port: int = 8750,
        *,
        tokens: str | Iterable[str] = (),
        max_pack_bytes: int | None = None,
        requests_a_second: float = 200,
        title: str | None = None,
        checkout: StrPath | None = None,
    ) -> Server:
        """Serves the store, its pages and its JSON API in a thread, until the `Server` is closed.

        Port 0 picks a free one. Only `tokens` may push; each is a token, or `sha256:` and its hash.
        A pushed pack of more than `max_pack_bytes` is refused, as is a client that makes more than
        `requests_a_second`. `title` and `checkout` are as in `site`.
        """
        from kstore.web.server.running import start_server

        return start_server(
            self,
            self._repository,
            (host, port),
            flattened([tokens]),
            max_pack_bytes,
            requests_a_second,
            title,
            _workspace(checkout).settings,
        )

    def mcp(self, *, checkout: StrPath | None = None) -> None:
        """Answers an MCP client on standard input and output, until it closes the input.

        With `checkout`, a folder of the project, its settings apply. It needs `kstore[mcp]`.
        """
        from kstore.web.answers import serve_agent

        serve_agent(self, self._repository, _workspace(checkout).settings)


def _chooser(
    recent: int | None, project: str | None, checkout: StrPath | Workspace | None
) -> Chooser | None:
    """Only a pull of recent revisions needs to know of projects and checkouts."""
    if recent is None and project is None:
        return None
    from kstore.bench.series.recent import choose_recent

    return choose_recent(recent, project, checkout)


def flattened(arguments: Iterable[str | Iterable[str]]) -> list[str]:
    """Lets a method take `"a", "b"` and `["a", "b"]` alike."""
    return [text for given in arguments for text in ([given] if isinstance(given, str) else given)]


def _workspace(checkout: StrPath | Workspace | None) -> Workspace:
    """Without a checkout, nothing is read from the current folder, from git or from CI."""
    from kstore.bench.project import NOWHERE, Workspace

    return NOWHERE if checkout is None else Workspace.at(checkout)


def _page_changes(
    repository: Repository, mirror: WritableTransport, settings: Settings
) -> dict[str, bytes | None] | None:
    """The `PageBuilder` of a CI job. Most jobs publish no pages, and so never load this code."""
    from kstore.web.site.publishing import page_changes

    return page_changes(repository, mirror, settings)
