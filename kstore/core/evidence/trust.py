"""Manages the keys that a store trusts: pins roots, signs for or against keys, and lists them.

A pin is local to one store, and is never synced. All else is a statement by a root, whose effect
`kstore.core.evidence.authority` decides.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

import attrs

from kstore.core.evidence.authority import (
    KEY_STATEMENTS,
    ROOT_STATEMENTS,
    SEALING_STATEMENTS,
    Authority,
    key_statements,
)
from kstore.core.evidence.key_files import (
    PrivateKeySource,
    PublicKeySource,
    load_private_key,
    load_public_key,
)
from kstore.core.evidence.levels import judge
from kstore.core.evidence.signing import (
    Signed,
    UnsignedStatement,
    require_all_history,
    require_maintainer,
    sign_and_store,
)
from kstore.core.model.digests import digest_bytes, hash_json
from kstore.core.model.errors import InputError, NotFoundError, abridge
from kstore.core.model.keys import PrivateKey, PublicKey
from kstore.core.model.statement import Statement, StatementType
from kstore.core.storage.index.standing import load_case, signed_runs
from kstore.core.storage.local import read_roots, write_roots
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot

_Role = Literal["root", "runner", "sealer"]


@attrs.frozen(kw_only=True)
class Voided:
    """What revoking a key would undo."""

    fingerprint: str
    """The key's fingerprint, as `ssh-keygen -lf` prints it."""
    public_key: str
    """The key as a line of an OpenSSH `.pub` file."""
    is_root: bool
    """Whether the key is or was a root."""
    statements: dict[str, int]
    """How many statements of each type would stop counting, with those that `keys` signed."""
    keys: tuple[str, ...]
    """The other roots, runners and sealers that owe their role to this key alone."""
    roots_left: int
    """How many roots could still sign, for a reader with this store's pins."""
    runs_lowered: int
    """How many runs would fall to a lower evidence level."""
    runs_restored: int
    """How many runs would no longer be retracted or superseded."""


@attrs.frozen(kw_only=True)
class TrustedKey:
    """A key that is, or was, a root, a runner or a sealer of a store."""

    fingerprint: str
    """The key's fingerprint, as `ssh-keygen -lf` prints it."""
    role: _Role
    """What the key may sign. A key is listed once for each of its roles."""
    public_key: str
    """The key as a line of an OpenSSH `.pub` file."""
    operators: tuple[str, ...] = ()
    """The operators that a runner's grants name."""
    revoked: bool = False
    """Whether all that the key has signed is void."""
    retired: bool = False
    """Whether the key is ended, with what it had signed so far kept."""
    pinned: bool = False
    """Whether this store's user has pinned the key as a root."""
    delegated_by: str | None = None
    """The fingerprint of the root that made this key a root. A pinned key has none."""
    retired_by: str | None = None
    """The fingerprint of the root that retired the key."""


@attrs.frozen(kw_only=True)
class UntrustedKey:
    """A key that has signed what only a root may sign, and is not a root of this store."""

    fingerprint: str
    """The key's fingerprint, as `ssh-keygen -lf` prints it."""
    public_key: str
    """The key as a line of an OpenSSH `.pub` file."""
    signed: dict[str, int]
    """How many statements of each type the key has signed."""


def pin_root(repository: Repository, source: PublicKeySource) -> PublicKey:
    key = load_public_key(source)
    with repository.exclusive():
        write_roots(repository.files, [*read_roots(repository.files), key])
        # The new root may have purged something.
        repository.catch_up()
    return key


def remove_root(repository: Repository, source: PublicKeySource) -> PublicKey:
    key = _known_key(repository, source)
    with repository.exclusive():
        roots = read_roots(repository.files)
        if key not in roots:
            raise NotFoundError(
                f"{key.fingerprint} is not a root of this store by a pin; any other key "
                "is ended with `kstore trust retire` or `kstore trust revoke`"
            )
        write_roots(repository.files, (root for root in roots if root != key))
        repository.catch_up()
    return key


def grant(
    repository: Repository,
    source: PublicKeySource,
    role: str,
    operator: str | None,
    key: PrivateKeySource,
) -> Signed:
    if role not in ("runner", "sealer"):
        raise InputError(f"a key is granted the role runner or sealer, not {abridge(role)!r}")
    if role == "runner" and operator is None:
        raise InputError("a runner needs an operator; say who controls it with --operator NAME")
    if role == "sealer" and operator is not None:
        raise InputError("only a runner has an operator; leave out --operator")
    granted = load_public_key(source)

    def draft(view: Snapshot) -> Iterator[UnsignedStatement]:
        _refuse_if_ended(view, granted, "grant a new key instead")
        fields = {"key": granted.line}
        if operator is not None:
            fields["operator"] = operator.strip()
        elif seals := list(
            filter(view.authority.has_root_force, view.statements.of_type(StatementType.SEAL))
        ):
            # Readers demand what this seal covers, so that the sealer cannot leave it out.
            fields["seal"] = seals[-1].digest
        yield UnsignedStatement([granted.digest], fields)

    statement_type = StatementType.GRANT if role == "runner" else StatementType.SEALER
    return sign_and_store(repository, key, statement_type, draft)


def delegate(repository: Repository, source: PublicKeySource, key: PrivateKeySource) -> Signed:
    successor, private = _known_key(repository, source), load_private_key(key)
    if successor == private.public:
        raise InputError("a root cannot delegate to itself; give the new maintainer's public key")

    def draft(view: Snapshot) -> Iterator[UnsignedStatement]:
        _refuse_if_ended(view, successor, "delegate to a new key instead")
        yield UnsignedStatement([successor.digest], {"key": successor.line})

    return sign_and_store(repository, private, StatementType.DELEGATION, draft)


def retire(
    repository: Repository,
    source: PublicKeySource,
    key: PrivateKeySource,
    on_mirrors: Sequence[Statement],
) -> Signed:
    """Ends a key with a statement whose subjects are those of its statements that stay valid.

    `on_mirrors` are the statements that the store has yet to pull, which are kept like its own.
    """
    retired = _known_key(repository, source)
    require_all_history(repository, "a retirement would void the statements that it lacks")

    def draft(view: Snapshot) -> Iterator[UnsignedStatement]:
        fingerprint = retired.fingerprint
        authority = Authority(view.authority.pinned, [*view.authority.statements, *on_mirrors])
        _refuse_if_ended(view, retired, "there is nothing to retire")
        is_root = authority.is_maintainer(fingerprint)
        if not (is_root or authority.is_runner(fingerprint) or authority.is_sealer(fingerprint)):
            raise NotFoundError(
                f"{fingerprint} is neither a root nor a runner here, nor a sealer; "
                "see `kstore trust list`"
            )
        if not any(map(authority.is_maintainer, authority.roots - {fingerprint})):
            raise InputError(
                f"{fingerprint} is the last root, and nobody could sign after it; "
                "name a successor with `kstore trust delegate` first"
            )
        # An unknown type is kept as well, since a later release may give it an effect.
        kept = sorted(
            {
                statement.digest
                for statement in (*view.statements.signed_by(fingerprint), *on_mirrors)
                if statement.signer == fingerprint
                and (authority.trusts(statement) or statement.type == StatementType.UNKNOWN)
            }
        )
        fields = {
            "key": retired.line,
            # The format has one word for every role but a root's.
            "role": "root" if is_root else "runner",
            "list": digest_bytes(hash_json(kept)).hex(),
        }
        yield UnsignedStatement([retired.digest, *kept], fields)

    return sign_and_store(repository, key, StatementType.RETIREMENT, draft)


def revoke(
    repository: Repository, source: PublicKeySource, reason: str | None, key: PrivateKeySource
) -> Signed:
    revoked = _known_key(repository, source)
    draft = UnsignedStatement(
        [revoked.digest], {"key": revoked.line, **({"reason": reason} if reason else {})}
    )
    return sign_and_store(repository, key, StatementType.REVOCATION, lambda view: [draft])


def preview_revocation(
    repository: Repository, source: PublicKeySource, key: PrivateKeySource
) -> Voided:
    """Judges the store with and without a revocation, which is never signed."""
    revoked, private = _known_key(repository, source), load_private_key(key)

    return repository.read(lambda view: _voided(view, revoked, private))


def _voided(view: Snapshot, revoked: PublicKey, root: PrivateKey) -> Voided:
    require_maintainer(view, root)
    before, signer = view.authority, root.public.fingerprint
    revocation = Statement(
        "", StatementType.REVOCATION, signer, revoked.digest, {"key": revoked.line}
    )
    after = Authority(before.pinned, [*before.statements, revocation])
    known = sorted({*before.roots, *before.grants, *before.sealers})
    void = Counter(
        statement.type.value
        for key in known
        for statement in view.statements.signed_by(key)
        if before.trusts(statement) and not after.trusts(statement)
    )
    lowered = restored = 0
    for run in signed_runs(view):
        now = judge(load_case(view, run), after)
        lowered += not now.level.reaches(run.level)
        restored += run.is_corrected and {"RETRACTED", "SUPERSEDED"}.isdisjoint(now.barred)
    return Voided(
        fingerprint=revoked.fingerprint,
        public_key=revoked.line,
        is_root=revoked.fingerprint in before.roots,
        statements=dict(void.most_common()),
        keys=tuple(
            key
            for key in known
            if key != revoked.fingerprint and _roles(before, key) > _roles(after, key)
        ),
        roots_left=sum(map(after.is_maintainer, after.roots)),
        runs_lowered=lowered,
        runs_restored=restored,
    )


def _roles(authority: Authority, key: str) -> int:
    return (key in authority.chain) + (key in authority.grants) + (key in authority.sealers)


def _refuse_if_ended(view: Snapshot, key: PublicKey, advice: str) -> None:
    if ending := view.authority.ending(key.fingerprint):
        raise InputError(f"{key.fingerprint} is {ending}, which is permanent; {advice}")


def _known_key(repository: Repository, source: PublicKeySource) -> PublicKey:
    """Reads a public key, or finds it by its fingerprint, since its file may be lost."""
    if not (isinstance(source, str) and source.startswith("SHA256:")):
        return load_public_key(source)
    for known in repository.read(trusted_keys):
        if known.fingerprint == source:
            return PublicKey.parse(known.public_key)
    raise NotFoundError(f"no key has the fingerprint {abridge(source)}; see `kstore trust list`")


def trusted_keys(view: Snapshot) -> list[TrustedKey]:
    """Gives the roots in the order of their chain, then the runners, then the sealers."""
    authority = view.authority
    lines = {
        PublicKey.parse(line).fingerprint: line
        for line in {s.predicate["key"] for s in authority.statements if s.type in KEY_STATEMENTS}
    }
    lines.update({key.fingerprint: key.line for key in view.roots})
    ended = authority.revocations.keys() | authority.retirements.keys()
    roots = dict.fromkeys(
        [*view.root_fingerprints, *authority.chain, *sorted(ended & authority.roots)]
    )
    runners = authority.grants.keys() | (ended - roots.keys() - authority.sealers.keys())
    return [
        *(_row(authority, key, lines[key], "root") for key in roots),
        *(_row(authority, key, lines[key], "runner") for key in sorted(runners)),
        *(_row(authority, key, lines[key], "sealer") for key in sorted(authority.sealers)),
    ]


def _row(authority: Authority, key: str, line: str, role: _Role) -> TrustedKey:
    link = authority.chain.get(key) if role == "root" else None
    retirement = authority.retirements.get(key)
    return TrustedKey(
        fingerprint=key,
        role=role,
        public_key=line,
        operators=authority.operators(key) if role == "runner" else (),
        revoked=key in authority.revocations,
        retired=retirement is not None,
        pinned=role == "root" and key in authority.pinned,
        delegated_by=link.signer if link and link.type == StatementType.DELEGATION else None,
        retired_by=retirement.signer if retirement else None,
    )


def untrusted_keys(view: Snapshot) -> list[UntrustedKey]:
    """Lists the keys that have signed as if they were roots, the busiest first."""
    lines: dict[str, str] = {}
    signed: defaultdict[str, Counter[str]] = defaultdict(Counter)
    # Whoever granted it, a sealer's key must not be offered for pinning as a root.
    sealers = {found.key for found in key_statements(view.statements.of_type(StatementType.SEALER))}
    for name in ROOT_STATEMENTS:
        expected = view.authority.roots.union(sealers if name in SEALING_STATEMENTS else ())
        for key in view.statements.signers(name) - expected:
            statements = view.statements.of_type(name, key)
            lines[key] = statements[0].predicate["signer"]
            signed[key][name.value] = len({statement.digest for statement in statements})
    return [
        UntrustedKey(fingerprint=key, public_key=lines[key], signed=dict(signed[key]))
        for key in sorted(signed, key=lambda key: (-signed[key].total(), key))
    ]
