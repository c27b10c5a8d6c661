"""Measures claims again with a maintainer's harness, one at a time or a whole queue of them.

The harness runs in a sandbox, and only its output leaves that. The runner's own process decides
what the output is a result of, and signs it.
"""

import io
import json
import os
import random
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import attrs

from kstore.bench.importing.rerun_results import ResultOptions, read_rerun
from kstore.core.evidence.key_files import PrivateKeySource, key_files_beside, load_private_key
from kstore.core.evidence.reruns import (
    NewRun,
    Rerun,
    judge_rerun,
    outcome_of,
    resolve_claim,
    sign_rerun,
)
from kstore.core.manifests.sources import Source
from kstore.core.model.candidates import config_of, file_name_of
from kstore.core.model.digests import digest_of, hash_json
from kstore.core.model.errors import InputError, abridge
from kstore.core.model.hardware import visible_difference
from kstore.core.model.json_values import JsonObject
from kstore.core.model.keys import PrivateKey
from kstore.core.model.kinds import REFERENCES, references
from kstore.core.model.limits import MAX_TEXT
from kstore.core.model.terms import parse_query
from kstore.core.queries.names import resolve_run
from kstore.core.ranking.groups import run_facts
from kstore.core.storage.index.queue import is_pending, stored_source
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot
from kstore.core.system.disk import reading
from kstore.core.system.machine import this_machine
from kstore.core.system.processes import CommandError, spell_command
from kstore.core.system.sandbox import Access, Sandbox

QUEUE_TIMEOUT_SECONDS = 600.0
"""A queue always has a time limit, so that a submission that hangs cannot hold up the others."""

_ROLES = ("implementation", "workload", "operation", "protocol", "environment")
_LOG_LINES = 20


@attrs.frozen(kw_only=True)
class Attempt:
    """What became of one pending run that a runner took up."""

    claim: str
    """The digest of the pending run."""
    name: str
    """The name of the pending run."""
    run: str | None
    """The digest of the signed rerun, or None if nothing was signed."""
    status: str
    """The status of the rerun, or `pending` if nothing was signed."""
    agrees: bool
    """Whether the rerun vouches for the claim."""
    why: str
    """The outcome in words."""
    log: str = ""
    """The last lines that the harness wrote to standard error. They are not stored."""


class HarnessOptions(NamedTuple):
    """A harness's command, and how to run it."""

    command: Sequence[str | os.PathLike[str]] | None
    timeout: float | None
    access: Access


def rerun(
    repository: Repository,
    run: str,
    key: PrivateKeySource,
    result: "Source | None",
    harness: HarnessOptions,
    options: ResultOptions,
) -> Rerun:
    """Signs a given result, or the one that a harness prints, as a rerun of one claim."""
    if (result is None) == (harness.command is None):
        raise InputError("give either a result or a command")
    # The key and the claim are checked first, so that a long command is not run in vain.
    private = load_private_key(key)
    claim = repository.read(lambda view: resolve_claim(view, run))
    if result is None:
        new, log = _Harness(repository, private, harness, options).measure(claim)
    else:
        new, log = read_rerun(repository, claim, result, options), ""
    signed = sign_rerun(repository, claim, new, private)
    return repository.read(lambda view: judge_rerun(view, claim, signed, log))


def rerun_pending(
    repository: Repository,
    terms: Sequence[str],
    key: PrivateKeySource,
    harness: HarnessOptions,
    options: ResultOptions,
    limit: int | None,
    report: Callable[[Attempt], None] | None,
) -> list[Attempt]:
    """Measures and signs the pending runs that match the terms. Each is durable once it is done."""
    if harness.command is None:
        raise InputError("the pending runs need a command that measures them, and take no result")
    private = load_private_key(key)
    timeout = harness.timeout or QUEUE_TIMEOUT_SECONDS
    ready = _Harness(repository, private, harness._replace(timeout=timeout), options)
    queue = repository.read(lambda view: _queue(view, terms, private))[:limit]
    attempts = []
    for claim, name in _still_pending(repository, queue):
        attempts.append(_attempt(repository, claim, name, ready, private))
        if report:
            report(attempts[-1])
    return attempts


def _queue(view: Snapshot, terms: Sequence[str], key: PrivateKey) -> list[str]:
    fingerprint = key.public.fingerprint
    if fingerprint not in view.authority.grants or view.authority.ending(fingerprint):
        raise InputError(
            f"the key {fingerprint} is not a granted runner here, or is revoked or retired, so "
            "all that it measured would stay pending; a root can grant it with `kstore trust grant`"
        )
    matching = view.search.runs_by_arrival(parse_query([*terms, "pending:true"]))
    queue = [run.digest for run in matching]
    # Runners that start together then take different runs, and none that fails is always first.
    random.SystemRandom().shuffle(queue)
    return queue


def _still_pending(repository: Repository, queue: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields digests and names. Another process may have measured a run in the meantime."""

    def name_if_pending(view: Snapshot) -> str | None:
        run = view.runs.with_digest(claim)
        return run.name if run and is_pending(view, run) else None

    for done, claim in enumerate(queue):
        if name := repository.read(name_if_pending):
            repository.progress(f"Measuring {abridge(name, 40)}", done, len(queue))
            yield claim, name


def _attempt(
    repository: Repository, claim: str, name: str, harness: "_Harness", key: PrivateKey
) -> Attempt:
    try:
        new, log = harness.measure(claim)
        (run,) = sign_rerun(repository, claim, new, key).subjects
    except InputError as error:
        why, _, log = str(error).partition("\n")
        return Attempt(
            claim=claim, name=name, run=None, status="pending", agrees=False, why=why, log=log
        )
    # Rows would need the whole group ranked, and the queue's time would grow with its square.
    status, outcome = repository.read(
        lambda view: (resolve_run(view, run).status, outcome_of(view, claim, run))
    )
    return Attempt(
        claim=claim,
        name=name,
        run=run,
        status=status,
        agrees=outcome.agrees,
        why=outcome.why,
        log=log,
    )


class _Harness:
    """Hands claims to a command, and turns what it prints into runs to sign."""

    def __init__(
        self,
        repository: Repository,
        key: PrivateKey,
        harness: HarnessOptions,
        options: ResultOptions,
    ) -> None:
        if isinstance(harness.command, str):
            raise InputError("give the command as a list of its arguments")
        self._repository, self._harness, self._options = repository, harness, options
        self._words = [os.fspath(word) for word in harness.command or ()]
        self._digest = hash_json([word.encode(errors="replace").decode() for word in self._words])
        hidden = [*filter(None, [repository.path]), *key_files_beside(key)]
        self._sandbox = Sandbox(self._words, harness.access, hidden)

    def measure(self, claim: str) -> tuple[NewRun, str]:
        """Returns the new run, with the conditions of its measurement, and the harness's log."""
        manifests, source = self._repository.read(lambda view: _inputs(view, claim))
        machine, environment = this_machine(), manifests["environment"]
        if environment and (other := visible_difference(environment["spec"]["hardware"], machine)):
            raise InputError(f"{other}, so the run is left for another machine")
        output, log = self._run(claim, manifests, source)
        new = read_rerun(self._repository, claim, output, self._options, is_harness=True)
        conditions = {
            "isolation": self._harness.access.isolation,
            "hardware": abridge(machine.product, MAX_TEXT),
            "driver": machine.driver,
            "commandDigest": self._digest,
            "sourceDigest": None if source is None else digest_of(source),
        }
        return new._replace(conditions={**new.conditions, **conditions}), log

    def _run(
        self, claim: str, manifests: JsonObject, source: bytes | None
    ) -> tuple[io.BytesIO, str]:
        with reading("the temporary folder"), TemporaryDirectory(prefix="kstore-") as name:
            folder, variables = Path(name), {"KSTORE_CLAIM": claim}
            if implementation := manifests["implementation"]:
                variables["KSTORE_CONFIG"] = json.dumps(config_of(implementation))
            for variable, file_name, data in (
                ("KSTORE_MANIFESTS", "manifests.json", json.dumps(manifests).encode()),
                ("KSTORE_SOURCE", _source_name(manifests["implementation"]), source),
            ):
                if data is not None:
                    (folder / file_name).write_bytes(data)
                    variables[variable] = str(folder / file_name)
            finished = self._sandbox.run(folder, variables, self._harness.timeout)
        lines = finished.stderr.decode(errors="replace").splitlines()[-_LOG_LINES:]
        if finished.failure or not finished.stdout.strip():
            command, cause = abridge(spell_command(self._words)), finished.failure
            heading = f"`{command}` {cause or 'printed no result'}; nothing was signed"
            raise CommandError("\n".join([heading.replace("\n", " "), *lines]))
        output = io.BytesIO(finished.stdout)
        output.name = "the command's output"
        return output, "\n".join(lines)


def _inputs(view: Snapshot, claim: str) -> tuple[JsonObject, bytes | None]:
    """Loads the manifests that a harness gets, by their roles, and the source if it is stored."""
    run = view.manifest(resolve_run(view, claim).digest)
    assert run is not None
    manifests: JsonObject = {"run": run, **dict.fromkeys(_ROLES)}
    kinds = REFERENCES[run["kind"]]
    for field, digest in references(run).items():
        manifests[field.removesuffix("Digest")] = view.manifest(digest, *kinds[field])
    if operation := (manifests["workload"] or {}).get("spec", {}).get("operationSpecDigest"):
        manifests["operation"] = view.manifest(operation, "OperationSpec")
    blob = stored_source(view, run_facts(run).contender)
    return manifests, blob and b"".join(view.blob_chunks(blob))


def _source_name(implementation: JsonObject | None) -> str:
    """Keeps only the extension, since a stranger's name for the file could be any path."""
    stated = (implementation and file_name_of(implementation)) or ""
    extension = re.search(r"\.[A-Za-z0-9+]{1,8}\Z", stated)
    return f"source{extension[0] if extension else ''}"
