"""Signs the ways in which a root corrects a store: its runs, its labels, its refs and its policy.

Each correction is a new statement, and edits nothing. A relabelling, a ref update or a policy
names the earlier ones that it replaces, so no clock decides which is current.
"""

import re
from collections.abc import Iterator, Sequence

import attrs

from kstore.core.evidence.authority import current_updates, update_target
from kstore.core.evidence.key_files import PrivateKeySource
from kstore.core.evidence.policy import Level, level_named
from kstore.core.evidence.signing import (
    Signed,
    UnsignedStatement,
    require_all_history,
    sign_and_store,
)
from kstore.core.manifests.sources import Source, read_entries
from kstore.core.model.digests import SHORT_DIGITS, ObjectType, digest_text, short
from kstore.core.model.errors import InputError, NotFoundError, abridge
from kstore.core.model.kinds import API_VERSIONS, REVISION_KINDS, RUN_KINDS
from kstore.core.model.statement import POLICY_SUBJECT, Statement, StatementType
from kstore.core.model.terms import parse_query, wants_runs
from kstore.core.queries.dossier import StatementRow
from kstore.core.queries.names import resolve, resolve_run
from kstore.core.ranking.groups import GROUP_REFS
from kstore.core.storage.index.runs import Group, IndexedRun
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot


def retract(
    repository: Repository,
    run: str | None,
    matching: Sequence[str],
    reason: str,
    key: PrivateKeySource,
) -> Signed:
    """Retracts one run, or all the runs that match and are not retracted yet."""
    if (run is None) == (not matching):
        raise InputError("give either a run to retract, or terms that the runs match")
    if matching:
        require_all_history(repository, "older runs that match would be missed")

    def draft(view: Snapshot) -> Iterator[UnsignedStatement]:
        if run is not None:
            chosen = [resolve_run(view, run)]
        else:
            chosen = [found for found in matching_runs(view, matching) if not found.retracted]
        if not chosen:
            raise NotFoundError("every run that matches is retracted already")
        yield UnsignedStatement([found.digest for found in chosen], {"reason": reason.strip()})

    return sign_and_store(repository, key, StatementType.RETRACTION, draft)


def matching_runs(view: Snapshot, terms: Sequence[str]) -> list[IndexedRun]:
    """Finds the runs that `--matching` picks for a retraction or a purge: at least one."""
    # An unset shell variable leaves an empty term, which would widen the choice without a word.
    if not terms or not all(term.removeprefix("not:").strip() for term in terms):
        raise InputError("a term to match is empty; give one such as label:team=spam")
    query = parse_query(terms)
    if not wants_runs(query):
        raise InputError("only runs can be matched; leave out kind:")
    found = list(view.search.matching_runs(query, -1))
    if not found:
        raise NotFoundError(
            f"no run matches {abridge(' '.join(terms))!r}; try the terms with `kstore query`"
        )
    return found


def supersede(
    repository: Repository, old: str, new: str, reason: str, key: PrivateKeySource
) -> Signed:
    """Supersedes a run, unless that would make a cycle."""

    def draft(view: Snapshot) -> Iterator[UnsignedStatement]:
        replaced, successor = resolve_run(view, old).digest, resolve_run(view, new).digest
        if replaced == successor:
            raise InputError("a run cannot supersede itself")
        if replaced in _successors(view, successor):
            raise InputError(
                f"{short(successor)} is already superseded by way of {short(replaced)}, so this "
                "cycle would leave neither ranked; add a new run and supersede by that"
            )
        yield UnsignedStatement([replaced], {"by": successor, "reason": reason.strip()})

    return sign_and_store(repository, key, StatementType.SUPERSESSION, draft)


def _successors(view: Snapshot, digest: str) -> set[str]:
    """Finds the runs that supersede a run, directly or through others."""
    found: set[str] = set()
    waiting = [digest]
    while waiting:
        supersessions = _about(view, waiting.pop(), StatementType.SUPERSESSION)
        later = {s.predicate["by"] for s in supersessions if view.authority.trusts(s)} - found
        found |= later
        waiting += later
    return found


def relabel(repository: Repository, source: Source, key: PrivateKeySource) -> Signed:
    """Stores editions of known digests, and makes them the ones that are shown."""
    editions = list({entry.id: entry for entry in read_entries(source)}.values())
    if not editions or any(entry.type != ObjectType.MANIFEST for entry in editions):
        raise InputError("relabel takes manifests, with the metadata that should be shown")
    if len({entry.digest for entry in editions}) < len(editions):
        raise InputError("two of these manifests have one digest; give only the preferred one")

    def draft(view: Snapshot) -> Iterator[UnsignedStatement]:
        for entry in editions:
            digest = digest_text(entry.digest)
            if view.objects.shown_edition(digest) is None:
                raise NotFoundError(
                    f"{entry.name} has the digest {short(digest)}, which is not in this store; "
                    "relabel changes only metadata, so leave the spec as it is"
                )
            earlier = current_updates(_about(view, digest, StatementType.RELABEL), view.authority)
            yield UnsignedStatement(
                [digest], {"variant": entry.id.hex(), "replaces": [s.digest for s in earlier]}
            )

    return sign_and_store(repository, key, StatementType.RELABEL, draft, beside=editions)


def _about(view: Snapshot, digest: str, statement_type: StatementType) -> list[Statement]:
    found = view.statements.mentioning(digest)
    return [s for s in found if s.type == statement_type and s.subject == digest]


def set_ref(repository: Repository, name: str, target: str, key: PrivateKeySource) -> Signed:
    """Points a named ref at a group, a run or a revision."""
    _refuse_reserved(name)

    def draft(view: Snapshot) -> Iterator[UnsignedStatement]:
        yield _update(name, *_pointer(view, target), view.statements.current_ref_updates(name))

    return sign_and_store(repository, key, StatementType.REF, draft)


def delete_ref(repository: Repository, name: str, key: PrivateKeySource) -> Signed:
    """Points a named ref at nothing. The statement's subject is the ref's last target."""

    def draft(view: Snapshot) -> Iterator[UnsignedStatement]:
        current = view.statements.current_ref_updates(name)
        last_target = next(filter(None, map(update_target, current)), None)
        if last_target is None:
            raise NotFoundError(f"no ref is named {abridge(name)!r}; list them with `kstore refs`")
        yield _update(name, last_target, "nothing", current)

    return sign_and_store(repository, key, StatementType.REF, draft)


def _refuse_reserved(name: str) -> None:
    """Refuses a name that would hide something else, since refs are looked up first."""
    if name.startswith(GROUP_REFS):
        raise InputError(f"refs under {GROUP_REFS} are computed from the runs, and cannot be set")
    if re.fullmatch(f"[0-9a-fA-F]{{{SHORT_DIGITS},}}", name):
        raise InputError(f"the name {abridge(name)!r} would be taken for a digest; choose another")
    if "/" in name and name.partition("/")[0] in API_VERSIONS:
        raise InputError(f"the name {abridge(name)!r} would be taken for Kind/name; choose another")


def _pointer(view: Snapshot, target: str) -> tuple[str, str]:
    """Returns the target's digest, and what kind of thing it is."""
    found = resolve(view, target)
    if isinstance(found, Group):
        return found.key or digest_text(found.pending_id), "group"
    if found.kind not in (*RUN_KINDS, *REVISION_KINDS):
        raise InputError(
            f"{abridge(target)} is a {found.kind}; a ref points at a group, a run or a revision"
        )
    return found.digest, "run" if found.kind in RUN_KINDS else "revision"


def _update(
    name: str, subject: str, points_at: str, replaced: list[Statement]
) -> UnsignedStatement:
    replaces = [update.digest for update in replaced]
    return UnsignedStatement([subject], {"name": name, "pointsAt": points_at, "replaces": replaces})


@attrs.frozen(kw_only=True)
class CurrentPolicy:
    """The policy that is in force in a store."""

    tolerance_percent: float
    """How far a rerun may be from its claim, in percent, and still agree."""
    faster_disputes: bool
    """Whether a rerun that beats its claim by more than the tolerance disputes it."""
    rank_from: Level
    """The lowest evidence level that ranks and sets records."""
    statements: tuple[StatementRow, ...]
    """The statements in force. With none the defaults hold, and with several the strictest."""


def current_policy(view: Snapshot) -> CurrentPolicy:
    authority = view.authority
    rows = (StatementRow.of(statement, authority) for statement in authority.current_policies)
    return CurrentPolicy(**authority.policy._asdict(), statements=tuple(rows))


def set_policy(
    repository: Repository,
    tolerance: str | None,
    faster_disputes: bool | None,
    rank_from: str | None,
    key: PrivateKeySource,
) -> Signed:
    """Signs a new policy, in which a setting that is None keeps its present value."""
    percent = None if tolerance is None else _percent(tolerance)
    level = None if rank_from is None else level_named(rank_from)

    def draft(view: Snapshot) -> Iterator[UnsignedStatement]:
        present = view.authority.policy
        disputes = present.faster_disputes if faster_disputes is None else faster_disputes
        fields = {
            "tolerancePercent": present.tolerance_percent if percent is None else percent,
            "fasterDisputes": disputes,
            "rankFrom": (level or present.rank_from).value,
            "replaces": [statement.digest for statement in view.authority.current_policies],
        }
        yield UnsignedStatement([POLICY_SUBJECT], fields)

    return sign_and_store(repository, key, StatementType.POLICY, draft)


def _percent(tolerance: str) -> float:
    # A bare 0.1 could mean a tenth, or a tenth of a percent, so the sign is required.
    number = re.fullmatch(r"([0-9]*\.?[0-9]+) ?%", str(tolerance).strip())
    if number is None or float(number[1]) > 100:
        raise InputError(
            f"{abridge(str(tolerance))!r} is not a tolerance; "
            "write a percentage from 0% to 100% with its sign, such as 10%"
        )
    return float(number[1])
