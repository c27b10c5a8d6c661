"""Lists what a half-typed REV could become."""

import re

from kstore.model.digests import DIGEST_PREFIX, SHORT_DIGITS
from kstore.model.statement import StatementType
from kstore.storage.snapshot import Snapshot

_MOST_OF_A_SORT = 100


def completions(view: Snapshot, prefix: str) -> list[str]:
    if not prefix.isascii():
        return []
    updates = filter(view.authority.trusts, view.statements.of_type(StatementType.REF))
    found = [update.predicate["name"] for update in updates]
    clause = "WHERE o.name >= ?1 AND o.name < ?1 || '~' ORDER BY o.seq DESC LIMIT ?2"
    found += [stored.name for stored in view.objects.select(clause, [prefix, _MOST_OF_A_SORT])]
    if re.fullmatch("[0-9a-f]{2,64}", prefix):
        digits = SHORT_DIGITS if len(prefix) < SHORT_DIGITS else None
        matches = view.objects.with_prefix(prefix, _MOST_OF_A_SORT)
        found += [stored.digest.removeprefix(DIGEST_PREFIX)[:digits] for stored in matches]
    return sorted({name for name in found if name.startswith(prefix)})
