"""Sets and shows the policy: how close a rerun must be, and which runs rank."""

import re
from collections.abc import Iterator

import attrs

from kstore.evidence.keys import PrivateKeySource
from kstore.evidence.signing import Signed, UnsignedStatement, sign_and_store
from kstore.model.errors import InputError, abridge
from kstore.model.statement import POLICY_SUBJECT, StatementType
from kstore.queries.statement_rows import StatementRow
from kstore.rules.levels import Level, level_named
from kstore.rules.policy import Policy
from kstore.storage.repository import Repository
from kstore.storage.snapshot import Snapshot


@attrs.frozen(kw_only=True)
class CurrentPolicy:
    tolerance_percent: float
    faster_disputes: bool
    rank_from: Level
    statements: tuple[StatementRow, ...]
    """These are in force. With none the defaults hold, and with several the strictest values."""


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
    """A setting that is None keeps its present value."""
    percent = None if tolerance is None else _percent(tolerance)
    level = None if rank_from is None else level_named(rank_from)

    def draft(view: Snapshot) -> Iterator[UnsignedStatement]:
        present, replaced = view.authority.policy, view.authority.current_policies
        policy = Policy(
            present.tolerance_percent if percent is None else percent,
            present.faster_disputes if faster_disputes is None else faster_disputes,
            level or present.rank_from,
        )
        replaces = [statement.digest for statement in replaced]
        yield UnsignedStatement([POLICY_SUBJECT], {**policy.fields, "replaces": replaces})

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
