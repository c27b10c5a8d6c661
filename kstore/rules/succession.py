"""Works out which keys are roots, from the pinned ones and what those have signed.

Nothing here depends on dates or on the order of arrival.

1. A revocation or a retirement only takes trust away. So each stands, even if its signer is
   revoked, unless a retirement that surely counts has voided it.
2. A retirement surely counts if it is left untouched by all that stands.
3. Steps 1 and 2 repeat until nothing more is voided. Two keys that end each other both stay ended,
   because nobody can tell which of them was stolen.
4. The roots are then the pinned keys, their delegates, and the roots that they have retired.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kstore.model.keys import PublicKey
from kstore.model.statement import Statement, StatementType


class KeyStatement(NamedTuple):
    """This is one envelope about a key, with all its subjects."""

    statement: Statement
    key: str
    """This is the fingerprint of the key that it is about."""
    subjects: frozenset[str]

    @property
    def names_a_root(self) -> bool:
        statement = self.statement
        return (
            statement.type == StatementType.DELEGATION or statement.predicate.get("role") == "root"
        )


def key_statements(statements: Iterable[Statement]) -> list[KeyStatement]:
    """Joins the statements of each envelope. The lowest digest comes first."""
    envelopes = defaultdict(list)
    for statement in statements:
        envelopes[statement.digest].append(statement)
    return [
        KeyStatement(
            found[0],
            PublicKey.parse(found[0].predicate["key"]).fingerprint,
            frozenset(statement.subject for statement in found),
        )
        for _, found in sorted(envelopes.items())
    ]


class Succession:
    """This says whose statements count as a root's, if the given endings stand.

    An ending is a revocation or a retirement.
    """

    def __init__(
        self, pinned: Iterable[str], known: Sequence[KeyStatement], endings: Sequence[KeyStatement]
    ) -> None:
        self.endings = endings
        retirements = _of_type(endings, StatementType.RETIREMENT)
        self.revocations = {e.key: e.statement for e in _of_type(endings, StatementType.REVOCATION)}
        self.retirements = {ending.key: ending.statement for ending in retirements}
        self.kept = _kept_statements(retirements)
        self.roots: dict[str, Statement | None] = dict.fromkeys(sorted(pinned))
        """This has each root in the order of the chain, with the statement that made it one."""
        self._predecessors: dict[str, frozenset[str]] = {}
        while self._add_delegates(known) or self._add_predecessors(known):
            pass

    def voids(self, statement: Statement) -> bool:
        """Tells whether the signer is revoked, or is retired and this statement was not kept."""
        kept = self.kept.get(statement.signer)
        is_dropped = kept is not None and statement.digest not in kept
        return is_dropped or statement.signer in self.revocations

    def counts(self, statement: Statement) -> bool:
        """Tells whether the statement has a root's force."""
        limit = self._predecessors.get(statement.signer)
        is_by_root = statement.signer in self.roots and (limit is None or statement.digest in limit)
        return is_by_root and not self.voids(statement)

    def _add_delegates(self, known: Sequence[KeyStatement]) -> bool:
        return bool(self._admit(_of_type(known, StatementType.DELEGATION)))

    def _add_predecessors(self, known: Sequence[KeyStatement]) -> bool:
        """A reader who pins only a successor takes its word for what its predecessor signed."""
        admitted = self._admit(_of_type(known, StatementType.RETIREMENT))
        self._predecessors.update(_kept_statements(admitted))
        return bool(admitted)

    def _admit(self, candidates: Sequence[KeyStatement]) -> list[KeyStatement]:
        admitted = [
            found
            for found in candidates
            if found.names_a_root and found.key not in self.roots and self.counts(found.statement)
        ]
        for found in admitted:
            self.roots.setdefault(found.key, found.statement)
        return admitted


def settle(pinned: Iterable[str], known: Sequence[KeyStatement]) -> Succession:
    """Follows the numbered steps above."""
    pinned = list(pinned)
    standing = _of_type(known, StatementType.REVOCATION, StatementType.RETIREMENT)
    sure: list[KeyStatement] = []
    while True:
        # 1.
        lenient = Succession(pinned, known, sure)
        standing = [ending for ending in standing if lenient.counts(ending.statement)]
        # 2.
        strict = Succession(pinned, known, standing)
        retirements = _of_type(standing, StatementType.RETIREMENT)
        more = [r for r in retirements if r not in sure and strict.counts(r.statement)]
        # 3 and 4.
        if not more:
            return strict
        sure += more


def _of_type(known: Sequence[KeyStatement], *types: StatementType) -> list[KeyStatement]:
    return [found for found in known if found.statement.type in types]


def _kept_statements(retirements: Sequence[KeyStatement]) -> dict[str, frozenset[str]]:
    """Finds, for each key, the digests that all of its retirements keep."""
    lists: dict[str, dict[tuple[str, str], set[str]]] = defaultdict(lambda: defaultdict(set))
    for statement, key, subjects in retirements:
        # A long list takes several envelopes. A key that retires itself keeps that statement too.
        parts = lists[key][statement.signer, statement.predicate["list"]]
        parts.update(subjects, [statement.digest])
    return {key: frozenset(set.intersection(*found.values())) for key, found in lists.items()}
