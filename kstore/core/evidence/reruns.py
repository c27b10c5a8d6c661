"""Signs a new run as a rerun of a claim, and says whether the two agree.

A rerun has three steps, which `Store.rerun` joins. `result_of` gets what was measured. That
becomes a `NewRun`, by `run_among_manifests` unless it is a benchmark tool's output. Then
`sign_rerun` stores, signs and judges it. Only the last step sees the key.
"""

import io
import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import attrs

from kstore.core.evidence.levels import rerun_outcome
from kstore.core.evidence.signing import Signed, UnsignedStatement, sign_and_store
from kstore.core.manifests.checks import UNKNOWN_SHAPE
from kstore.core.manifests.sources import Source, read_entries
from kstore.core.model.digests import DIGEST_PREFIX, digest_text, short
from kstore.core.model.errors import AmbiguousError, InputError, InvalidInputError, abridge
from kstore.core.model.json_values import JsonObject
from kstore.core.model.keys import PrivateKey
from kstore.core.model.statement import StatementType
from kstore.core.queries.names import resolve_run
from kstore.core.ranking.rows import RowMaker, RunRow
from kstore.core.storage.entries import Blob, Entry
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
    """A signed rerun, and how it compares with its claim."""

    agrees: bool
    """Whether the rerun passed with the claim's set-up, within the policy's tolerance."""
    disputes: bool
    """Whether the rerun has the claim's set-up, and failed or missed the tolerance."""
    why: str
    """The reason in words. A rerun with another set-up neither agrees nor disputes."""
    claim: RunRow
    """The run that was checked, as it stands after the rerun."""
    run: RunRow
    """The new run."""
    statement: Signed
    """The statement that says that the new run repeats the claim."""


class NewRun(NamedTuple):
    """A checked run manifest that is to be signed, and what is stored with it."""

    run: Entry
    beside: Sequence[Entry] = ()
    """The other manifests of the result, such as the run's environment."""
    output: Blob | None = None
    """The tool's output, which the run names as its log."""
    observed_environment: JsonObject | None = None
    """What the tool said about the host."""


def result_of(
    claim: str,
    result: "Source | None",
    command: Sequence[str | os.PathLike[str]] | None,
    timeout: float | None,
) -> Source:
    """Returns the given result, or else runs the command and returns what it prints."""
    if (result is None) == (command is None):
        raise InputError("give either a result or a command")
    if isinstance(command, str):
        raise InputError("give the command as a list of its arguments")
    if result is not None:
        return result
    arguments = [os.fspath(argument) for argument in command or ()]
    output = io.BytesIO(command_output(arguments, timeout, {"KSTORE_CLAIM": claim}))
    output.name = "the command's output"
    return output


def run_among_manifests(result: Source, select: str | None) -> NewRun:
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
    return NewRun(chosen, [entry for entry in entries if not entry.run])


def _is_named(entry: Entry, select: str) -> bool:
    prefix = select.removeprefix(DIGEST_PREFIX)
    is_prefix = len(prefix) >= 4 and entry.digest.hex().startswith(prefix)
    return is_prefix or fnmatchcase(entry.name or "", select)


def sign_rerun(repository: Repository, claim: str, new: NewRun, key: PrivateKey) -> Rerun:
    """Stores the new run, and signs it as a rerun of the claim, whether or not it agrees."""
    digest = digest_text(new.run.digest)
    if digest == claim:
        raise InputError(
            f"the result is the claim {short(claim)} itself; a rerun has its own time and "
            "measurement, and `kstore sign` vouches for a run that you executed"
        )
    # The output is stored first, so that no signed run ever lacks the log that it names.
    if (output := new.output) is not None:
        repository.write(lambda transaction: transaction.add_blob(output))
    fields: JsonObject = {"claim": claim}
    if new.observed_environment is not None:
        fields["observedEnvironment"] = new.observed_environment
    draft = UnsignedStatement([digest], fields)
    signed = sign_and_store(
        repository, key, StatementType.RERUN, lambda view: [draft], [new.run, *new.beside]
    )
    return repository.read(lambda view: _judged(view, claim, signed))


def _judged(view: Snapshot, claim: str, signed: Signed) -> Rerun:
    claimed, new = resolve_run(view, claim), resolve_run(view, signed.subjects[0])
    outcome = rerun_outcome(claim, new.digest, load_case(view, claimed), view.authority)
    rows = RowMaker(view)
    return Rerun(**outcome._asdict(), claim=rows.row(claimed), run=rows.row(new), statement=signed)
