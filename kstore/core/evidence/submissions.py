"""Writes the file with which a stranger asks for a source to be measured, and takes one in.

A submission holds no object of a store. It has the source and a few plain fields, of which the
maintainer's own kstore makes a run without a value, its implementation and the source's blob. So
nothing else can come in with it, and every maintainer who adds it gets the same objects.
"""

import base64
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, NamedTuple

import attrs

from kstore.core.manifests.adding import Added
from kstore.core.manifests.candidates import checked_config, read_candidate
from kstore.core.manifests.files import FolderFilter, GivenFile, GivenStream, read_text, walk
from kstore.core.manifests.sources import Source
from kstore.core.model.candidates import Candidate, config_text, submitted_measure
from kstore.core.model.digests import digest_text, short
from kstore.core.model.errors import (
    AmbiguousError,
    FaultyValueError,
    InputError,
    InvalidInputError,
    NotFoundError,
    Problem,
    abridge,
)
from kstore.core.model.json_values import JsonObject, parse_json
from kstore.core.model.kinds import manifest_of
from kstore.core.model.limits import MAX_SUBMISSION_BYTES, MAX_TEXT, MIB
from kstore.core.model.manifest_text import authors_of
from kstore.core.model.revisions import future_from
from kstore.core.model.schemas.own import SUBMISSION, SUBMISSION_FORMAT
from kstore.core.model.times import microseconds, now
from kstore.core.model.validation import Validator, check_instant
from kstore.core.model.workloads import license_of
from kstore.core.queries.names import resolve, resolve_run
from kstore.core.ranking.groups import NO_METRIC
from kstore.core.storage.checking import manifest_entry
from kstore.core.storage.entries import Blob, Entry, blob_entry
from kstore.core.storage.files import LocalFiles, system_errors, write_stream
from kstore.core.storage.index.runs import Group
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot
from kstore.core.storage.transaction import Outcome, Transaction
from kstore.core.system.disk import reading

_IN_FOLDERS = FolderFilter(lambda name: True, "submissions")
_NOT_ONE = "not a submission, which is one JSON document that `kstore submit` has written"


@attrs.frozen(kw_only=True)
class Submitted:
    """The file that `Store.submit` wrote."""

    path: Path
    name: str
    digest: str
    """The digest that the run will have in every store that takes the file."""
    group: str
    """The ref of the group in which it asks to be measured."""


class _Objects(NamedTuple):
    """All that a submission adds."""

    run: Entry
    implementation: Entry
    source: Blob
    group: Group


def submit(
    repository: Repository,
    source: Path,
    like: str,
    output: Path,
    *,
    name: str | None,
    author: str | None,
    license: str | None,
    language: str | None,
    config: Mapping[str, object] | None,
) -> Submitted:
    """Writes a submission for the group of `like`. The store is only read."""
    code = read_candidate(source, checked_config(config), language)
    stated = {
        "format": SUBMISSION_FORMAT,
        "name": name or re.sub("[^a-z0-9._]+", "-", source.stem.lower()).strip("-._") or "kernel",
        "author": author,
        "license": license,
        "language": code.language,
        "like": repository.read(lambda view: resolve_run(view, like).digest),
        "submittedAt": now(),
        "config": code.config or None,
        "fileName": code.file_name,
        **_spelled_source(code.source),
    }
    fields = {key: value for key, value in stated.items() if value is not None}
    data = json.dumps(fields, indent=1).encode() + b"\n"
    if len(data) > MAX_SUBMISSION_BYTES:
        raise InputError(
            f"{source} is too large; a submission has at most {MAX_SUBMISSION_BYTES // MIB} MiB"
        )

    def check(view: Snapshot) -> _Objects:
        objects = _objects(view, _checked(data))
        # A tuner's winner is in the submitter's store already, and may keep its name.
        own = view.runs.of_contender(digest_text(objects.implementation.digest))
        if fields["name"] not in {run.name for run in own}:
            _refuse_taken_name(view, objects)
        return objects

    objects = repository.read(check)
    _write(output, data)
    digest = digest_text(objects.run.digest)
    return Submitted(
        path=output, name=objects.run.name or "", digest=digest, group=objects.group.ref
    )


def _spelled_source(source: bytes) -> JsonObject:
    """Text is a list of lines, which a reviewer can read in a pull request."""
    try:
        return {"source": [line.decode() for line in source.splitlines(keepends=True)]}
    except UnicodeDecodeError:
        return {"sourceBase64": base64.b64encode(source).decode()}


def _write(path: Path, data: bytes) -> None:
    with reading(str(path)), system_errors(str(path)):
        if path.exists() and not _is_replaceable(path):
            raise InputError(f"{path} exists and is not a submission; choose another name")
        files = LocalFiles(path.parent)
        files.make_folder("")
        write_stream(files, path.name, [data])


def _is_replaceable(path: Path) -> bool:
    if path.is_file():
        with path.open("rb") as file, suppress(InputError):
            return not path.stat().st_size or bool(_checked(_text_of(file, str(path))))
    return False


def add_submissions(repository: Repository, sources: Iterable[Source], dry_run: bool) -> Added:
    """Adds submissions: all of them, or none if one is refused. Nothing in them is run."""
    files = list(_files(sources))

    def write(transaction: Transaction) -> Added:
        outcomes: Counter[Outcome] = Counter()
        problems: list[Problem] = []
        runs: dict[bytes, None] = {}
        for label, data in files:
            try:
                objects = _objects(transaction.view(), _checked(data))
                outcome = _take(transaction, objects)
            except InputError as error:
                stated = getattr(error, "problems", [Problem(None, None, "", str(error))])
                problems += [problem._replace(file=label) for problem in stated]
                continue
            outcomes[outcome] += 1
            if outcome is not Outcome.PURGED:
                runs[objects.run.digest] = None
        if problems:
            raise InvalidInputError(problems)
        return Added(
            added=outcomes[Outcome.ADDED],
            existing=outcomes[Outcome.EXISTING],
            purged=outcomes[Outcome.PURGED],
            packed_digests=b"".join(runs),
        )

    return repository.write(write, dry_run=dry_run)


def _files(sources: Iterable[Source]) -> Iterator[tuple[str, bytes]]:
    for given in walk(sources, _IN_FOLDERS, is_value=lambda source: False):
        if isinstance(given, GivenFile):
            with reading(given.path), Path(given.path).open("rb") as file:
                yield given.path, _text_of(file, given.path)
        elif isinstance(given, GivenStream):
            yield given.label, _text_of(*given)


def _text_of(stream: IO[bytes], label: str) -> bytes:
    return read_text(stream, label, MAX_SUBMISSION_BYTES).encode()


def _checked(data: bytes) -> JsonObject:
    """Parses a submission, and refuses whatever it does not need."""
    try:
        fields = parse_json(data)
    except FaultyValueError as error:
        raise InputError(f"{_NOT_ONE}, and holds no statement or other object ({error})") from None
    if not isinstance(fields, dict) or "format" not in fields:
        raise InputError(f"{_NOT_ONE}; a stranger's manifests and statements are not taken")
    _validator().check(fields)
    check_instant(fields["submittedAt"], ("submittedAt",))
    if microseconds(fields["submittedAt"]) >= future_from():
        raise InputError("it is dated in the future; check the clock, and submit it again")
    for key in ("author", "license", "language", "fileName"):
        if not fields.get(key, "").isprintable():
            raise InputError(f"its {key} has a character that cannot be printed")
    return fields


@cache
def _validator() -> Validator:
    return Validator(SUBMISSION)


def _objects(view: Snapshot, fields: JsonObject) -> _Objects:
    group, code = _group(view, fields["like"]), _candidate(fields)
    title = abridge(f"{fields['name']} {config_text(code.config)}".strip(), MAX_TEXT)
    metadata = {"name": fields["name"], "title": title}
    if author := fields.get("author"):
        metadata["authors"] = [{"name": author}]
    implementation = manifest_entry(code.manifest(group.operation, metadata))
    spec = {
        "implementationDigest": digest_text(implementation.digest),
        "workloadDigest": group.basis.workload,
        "protocolDigest": group.basis.protocol,
        "environmentDigest": group.basis.environment,
        "status": "passed",
        "observedAt": fields["submittedAt"],
        **submitted_measure(group.basis.measure),
    }
    run = manifest_entry(manifest_of("BenchmarkRun", metadata, spec))
    return _Objects(run, implementation, Blob.of(code.source), group)


def _group(view: Snapshot, like: str) -> Group:
    run = view.runs.with_digest(like)
    if run is None:
        raise InputError(f"it asks for the group of {short(like)}, which is no run of this store")
    group = view.groups.with_id(run.group_id)
    if group.basis.model or group.basis.measure == NO_METRIC or group.key is None:
        raise InputError(
            f"{run.name} is in no group that a source can join; name a benchmark's run that has "
            "a value, and whose workload is in the store"
        )
    return group


def _candidate(fields: JsonObject) -> Candidate:
    try:
        text = "".join(fields.get("source", ())).encode()
        source = text or base64.b64decode(fields.get("sourceBase64", ""), validate=True)
    except ValueError:
        raise InputError("its sourceBase64 is not Base64") from None
    if not source.strip():
        raise InputError("its source is empty")
    code = read_candidate(source, checked_config(fields.get("config")), fields.get("language"))
    return code._replace(license=fields.get("license"), file_name=fields.get("fileName"))


def _take(transaction: Transaction, objects: _Objects) -> Outcome:
    view, (run, implementation, source, _) = transaction.view(), objects
    view.require_whole()
    if any(
        map(view.purged.excludes, (run, implementation, blob_entry(source.id, source.raw_digest)))
    ):
        return Outcome.PURGED
    if view.objects.with_ids([run.id]):
        return Outcome.EXISTING
    stored = view.manifest(digest_text(implementation.digest))
    if stored:
        _refuse_copy(view, objects, stored)
    _refuse_taken_name(view, objects)
    transaction.add([run] if stored else [implementation, run])
    transaction.add_blob(source)
    return Outcome.ADDED


def _refuse_copy(view: Snapshot, objects: _Objects, stored: JsonObject) -> None:
    """Known code may enter a further group, but only with the credit that it has."""
    for run in view.runs.of_contender(digest_text(objects.implementation.digest)):
        if run.group_id == objects.group.id and not run.is_barred_as("RERUN"):
            raise InputError(f"this source and config are in that group already, as {run.name}")
    given = parse_json(objects.implementation.data)
    if any(credit(given) != credit(stored) for credit in (authors_of, license_of)):
        raise InputError(
            f"this source and config are stored already, as {stored['metadata']['name']}, with "
            "another author or licence; a submission cannot add a variant of that"
        )


def _refuse_taken_name(view: Snapshot, objects: _Objects) -> None:
    """A name is taken if it finds anything, also once its punctuation is changed."""
    name = objects.run.name or ""
    if re.fullmatch("[0-9a-f]{7,}", name):
        raise InputError(f"the name {name} looks like a digest; choose another with --name")
    words = re.findall("[a-z0-9]+", name)
    for spelling in dict.fromkeys([name, *(mark.join(words) for mark in "-_.")]):
        with suppress(NotFoundError):
            with suppress(AmbiguousError):
                resolve(view, spelling)
            raise InputError(f"the name {spelling} is taken; choose another with --name")
