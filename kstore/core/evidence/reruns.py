"""`rerun`: stores a new run, signs it as a rerun of a claim, and says whether it agrees."""

import io
import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import attrs

from kstore.bench.formats.files import is_folder, result_files
from kstore.bench.formats.options import ImportOptions
from kstore.bench.importing.joining import is_tool_output, load_claim, run_from_tool
from kstore.core.evidence.key_files import PrivateKeySource, load_private_key
from kstore.core.evidence.levels import rerun_outcome
from kstore.core.evidence.signing import Signed, UnsignedStatement, sign_and_store
from kstore.core.manifests.checks import UNKNOWN_SHAPE
from kstore.core.manifests.sources import Source, read_entries
from kstore.core.model.digests import digest_text, short
from kstore.core.model.errors import AmbiguousError, InputError, InvalidInputError, abridge
from kstore.core.model.json_values import JsonObject
from kstore.core.model.statement import StatementType
from kstore.core.queries.names import resolve_run
from kstore.core.ranking.rows import RowMaker, RunRow
from kstore.core.storage.entries import Entry
from kstore.core.storage.index.standing import load_case
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot
from kstore.core.system.processes import command_output

_UNKNOWN_RESULT = (
    "this is neither a manifest nor a known tool's output, so nothing was signed; "
    "send logs to standard error, or name the tool's format with --from"
)


@attrs.frozen(kw_only=True)
class Rerun:
    agrees: bool
    disputes: bool
    """A rerun disputes if it has the claim's four digests, and failed or missed the tolerance."""
    why: str
    claim: RunRow
    run: RunRow
    statement: Signed


class NewRun(NamedTuple):
    digest: str
    entries: list[Entry]
    """These are the run and the manifests that came with it."""
    fields: JsonObject
    """The statement has these fields beside the claim."""


def rerun(
    repository: Repository,
    run: str,
    key: PrivateKeySource,
    result: "Source | None",
    command: Sequence[str | os.PathLike[str]] | None,
    timeout: float | None,
    select: str | None,
    reading: ImportOptions,
) -> Rerun:
    if (result is None) == (command is None):
        raise InputError("give either a result or a command")
    if isinstance(command, str):
        raise InputError("give the command as a list of its arguments")
    # Both are checked first, so that a long command is not run in vain.
    private = load_private_key(key)
    claim = repository.read(lambda view: resolve_run(view, run).digest)
    if result is None:
        arguments = [os.fspath(argument) for argument in command or ()]
        result = io.BytesIO(command_output(arguments, timeout, {"KSTORE_CLAIM": claim}))
        result.name = "the command's output"
    new = _new_run(repository, claim, result, select, reading)
    if new.digest == claim:
        raise InputError(
            f"the result is the claim {short(claim)} itself; a rerun has its own time and "
            "measurement, and `kstore sign` vouches for a run that you executed"
        )
    draft = UnsignedStatement([new.digest], {"claim": claim, **new.fields})
    signed = sign_and_store(
        repository, private, StatementType.RERUN, lambda view: [draft], new.entries
    )
    return repository.read(lambda view: _outcome(view, claim, signed))


def _new_run(
    repository: Repository, claim: str, result: Source, select: str | None, reading: ImportOptions
) -> NewRun:
    files = list(result_files(result))
    if not reading.get("format") and not is_tool_output(files):
        # A pipe cannot be read twice, and a folder's manifests are not among its result files.
        is_read = not (isinstance(result, str | os.PathLike) and is_folder(Path(result)))
        return _run_from_manifests([file.stream() for file in files] if is_read else result, select)
    claimed = repository.read(lambda view: load_claim(view, claim))
    run, output, environment = run_from_tool(claimed, files, select, reading)
    # First, so that no signed run ever lacks the output that it names.
    repository.write(lambda transaction: transaction.add_blob(output))
    return NewRun(run.digest, [run.entry], {"observedEnvironment": environment})


def _run_from_manifests(result: Source, select: str | None) -> NewRun:
    """Takes the result's one run as it is. `select` is a name, a pattern or a digest's start."""
    try:
        entries = read_entries(result)
    except InvalidInputError as error:
        raise InvalidInputError(
            p._replace(message=_UNKNOWN_RESULT) if p.message == UNKNOWN_SHAPE else p
            for p in error.problems
        ) from None
    runs = {e.digest: e for e in entries if e.run and (select is None or _is_named(e, select))}
    if not runs:
        wanted = "" if select is None else f" named {abridge(select)!r}"
        raise InputError(f"the result holds no run{wanted}; nothing was signed")
    if len(runs) > 1:
        raise AmbiguousError(
            "the result holds several runs; pick one with --select:",
            [f"{short(digest.hex())}  {entry.name}" for digest, entry in runs.items()][:20],
        )
    (chosen,) = runs.values()
    return NewRun(digest_text(chosen.digest), [chosen, *(e for e in entries if not e.run)], {})


def _is_named(entry: Entry, select: str) -> bool:
    prefix = select.removeprefix("sha256:")
    is_prefix = len(prefix) >= 4 and entry.digest.hex().startswith(prefix)
    return is_prefix or fnmatchcase(entry.name or "", select)


def _outcome(view: Snapshot, claim: str, signed: Signed) -> Rerun:
    claimed, new = resolve_run(view, claim), resolve_run(view, signed.subjects[0])
    agrees, disputes, why = rerun_outcome(
        claim, new.digest, load_case(view, claimed), view.authority
    )
    maker = RowMaker(view)
    return Rerun(
        agrees=agrees,
        disputes=disputes,
        why=why,
        claim=maker.row(claimed),
        run=maker.row(new),
        statement=signed,
    )
