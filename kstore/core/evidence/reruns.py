"""Signs a new run as a rerun of a claim, and says whether the two agree.

What was measured arrives as a `NewRun`. `sign_rerun` refuses one that is not of the claim, and
stores and signs any other. `judge_rerun` then says what it does to the claim.
"""

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import attrs

from kstore.core.evidence.levels import Agreement, judge, rerun_outcome
from kstore.core.evidence.signing import Signed, UnsignedStatement, seen, sign_and_store
from kstore.core.manifests.checks import UNKNOWN_SHAPE
from kstore.core.manifests.sources import Source, read_entries
from kstore.core.model.digests import DIGEST_PREFIX, digest_text, short
from kstore.core.model.errors import AmbiguousError, InputError, InvalidInputError, abridge
from kstore.core.model.keys import PrivateKey
from kstore.core.model.statement import StatementType
from kstore.core.queries.names import resolve_run
from kstore.core.ranking.groups import NO_METRIC, PASSING_STATUSES, RunFacts
from kstore.core.ranking.rows import RowMaker, RunRow
from kstore.core.storage.entries import Blob, Entry
from kstore.core.storage.index.standing import load_case
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot

_UNKNOWN_RESULT = (
    "this is neither a manifest nor a known tool's output, so nothing was signed; "
    "send logs to standard error, or name the tool's format with --from"
)


@attrs.frozen(kw_only=True)
class Rerun:
    """A signed rerun, and how it compares with its claim."""

    agrees: bool
    """Whether the rerun passed, within the policy's tolerance."""
    disputes: bool
    """Whether the rerun failed, or missed the tolerance."""
    why: str
    """The reason in words."""
    claim: RunRow
    """The run that was checked, as it stands after the rerun."""
    run: RunRow
    """The new run."""
    statement: Signed
    """The statement that says that the new run repeats the claim."""
    log: str = ""
    """The last lines that the command wrote to standard error. They are not stored."""


class NewRun(NamedTuple):
    """A checked run manifest that is to be signed, and what is stored with it."""

    run: Entry
    beside: Sequence[Entry] = ()
    """The other manifests of the result, such as the run's environment."""
    output: Blob | None = None
    """The tool's output, which the run names as its log, if it is to be stored."""
    conditions: Mapping[str, object] = {}
    """The statement's fields that say how the run was measured. None stands for unknown."""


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


def resolve_claim(view: Snapshot, name: str) -> str:
    """Finds the run to measure again. A rerun that is listed under its claim cannot be one."""
    run = resolve_run(view, name)
    if run.is_barred_as("RERUN"):
        claim = resolve_run(view, str(judge(load_case(view, run), view.authority).rerun_of))
        raise InputError(
            f"{run.name} is itself a rerun, and what measures it would not count for its claim; "
            f"rerun {claim.name} ({short(claim.digest)})"
        )
    return run.digest


def sign_rerun(repository: Repository, claim: str, new: NewRun, key: PrivateKey) -> Signed:
    """Stores the new run, and signs it as a rerun of the claim, whether or not it agrees."""
    repository.read(lambda view: refuse_other_run(view, claim, new.run))
    # The output is stored first, so that no signed run ever lacks the log that it names.
    if (output := new.output) is not None:
        repository.write(lambda transaction: transaction.add_blob(output))
    known = {name: value for name, value in new.conditions.items() if value is not None}

    def draft(view: Snapshot) -> Iterator[UnsignedStatement]:
        editions = [*seen(view, [claim]), new.run.id.hex()]
        fields = {"claim": claim, "editions": editions, **known}
        yield UnsignedStatement([digest_text(new.run.digest)], fields)

    return sign_and_store(repository, key, StatementType.RERUN, draft, [new.run, *new.beside])


def refuse_other_run(view: Snapshot, claim: str, run: Entry) -> None:
    """Refuses a run that is not a new measurement of what the claim measured."""
    if digest_text(run.digest) == claim:
        raise InputError(
            f"the result is the claim {short(claim)} itself; a rerun has its own time and "
            "measurement, and `kstore sign` vouches for a run that you executed"
        )
    assert run.run is not None
    claimed = resolve_run(view, claim)
    wanted = claimed.facts(view.groups.with_id(claimed.group_id).basis)
    if differing := _differences(wanted, run.run):
        raise InputError(
            f"the result has another {' and '.join(differing)} than the claim; nothing was "
            "signed. `kstore add` keeps it as a run of its own"
        )


def _differences(claim: RunFacts, rerun: RunFacts) -> list[str]:
    mine = {"implementation": claim.contender, **claim.basis._asdict()}
    theirs = {"implementation": rerun.contender, **rerun.basis._asdict()}
    if rerun.value is None:
        # A run that failed need not have a value, and one that passed must.
        theirs["measure"] = NO_METRIC if rerun.status in PASSING_STATUSES else mine["measure"]
    if claim.basis.measure == NO_METRIC:
        del mine["measure"]
    names = (name for name in mine if mine[name] != theirs[name])
    return ["metric or statistic" if n == "measure" else n.replace("_", " ") for n in names]


def judge_rerun(view: Snapshot, claim: str, signed: Signed, log: str) -> Rerun:
    """Says how a signed rerun and its claim now stand."""
    rows, (run,) = RowMaker(view), signed.subjects
    outcome = outcome_of(view, claim, run)
    return Rerun(
        agrees=outcome.agrees,
        disputes=outcome.disputes,
        why=outcome.why,
        claim=rows.row(resolve_run(view, claim)),
        run=rows.row(resolve_run(view, run)),
        statement=signed,
        log=log,
    )


def outcome_of(view: Snapshot, claim: str, rerun: str) -> Agreement:
    """Tells whether a stored rerun confirms its claim."""
    return rerun_outcome(claim, rerun, load_case(view, resolve_run(view, claim)), view.authority)
