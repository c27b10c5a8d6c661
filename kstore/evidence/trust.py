"""Pins roots, and signs what a root says about other keys."""

from collections.abc import Iterator

from kstore.evidence.keys import (
    PrivateKeySource,
    PublicKeySource,
    load_private_key,
    load_public_key,
)
from kstore.evidence.signing import (
    Signed,
    UnsignedStatement,
    require_all_history,
    require_maintainer,
    sign_and_store,
)
from kstore.evidence.trusted_keys import trusted_keys
from kstore.evidence.voiding import Voided, voided_by_revoking
from kstore.model.digests import digest_bytes, hash_json
from kstore.model.errors import InputError, NotFoundError, abridge
from kstore.model.keys import PublicKey
from kstore.model.statement import StatementType
from kstore.storage.repository import Repository
from kstore.storage.roots import read_roots, write_roots
from kstore.storage.snapshot import Snapshot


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
                f"{key.fingerprint} is not a root of this store by a pin; a runner or a "
                "delegate is ended with `kstore trust retire` or `kstore trust revoke`"
            )
        write_roots(repository.files, (root for root in roots if root != key))
        repository.catch_up()
    return key


def grant(
    repository: Repository, source: PublicKeySource, operator: str, key: PrivateKeySource
) -> Signed:
    runner = load_public_key(source)

    def draft(view: Snapshot) -> Iterator[UnsignedStatement]:
        _refuse_if_ended(view, runner, "grant a new key instead")
        yield UnsignedStatement([runner.digest], {"key": runner.line, "operator": operator.strip()})

    return sign_and_store(repository, key, StatementType.GRANT, draft)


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
    revoked, private = _known_key(repository, source), load_private_key(key)

    def preview(view: Snapshot) -> Voided:
        require_maintainer(view, private)
        return voided_by_revoking(view, revoked, private.public.fingerprint)

    return repository.read(preview)


def delegate(repository: Repository, source: PublicKeySource, key: PrivateKeySource) -> Signed:
    successor, private = _known_key(repository, source), load_private_key(key)
    if successor == private.public:
        raise InputError("a root cannot delegate to itself; give the new maintainer's public key")

    def draft(view: Snapshot) -> Iterator[UnsignedStatement]:
        _refuse_if_ended(view, successor, "delegate to a new key instead")
        yield UnsignedStatement([successor.digest], {"key": successor.line})

    return sign_and_store(repository, private, StatementType.DELEGATION, draft)


def retire(repository: Repository, source: PublicKeySource, key: PrivateKeySource) -> Signed:
    retired = _known_key(repository, source)
    require_all_history(repository, "a retirement would void the statements that it lacks")

    def draft(view: Snapshot) -> Iterator[UnsignedStatement]:
        authority, fingerprint = view.authority, retired.fingerprint
        _refuse_if_ended(view, retired, "there is nothing to retire")
        is_root = authority.is_maintainer(fingerprint)
        if not is_root and not authority.is_runner(fingerprint):
            raise NotFoundError(
                f"{fingerprint} is neither a root nor a runner here; see `kstore trust list`"
            )
        if not any(map(authority.is_maintainer, authority.roots - {fingerprint})):
            raise InputError(
                f"{fingerprint} is the last root, and nobody could sign after it; "
                "name a successor with `kstore trust delegate` first"
            )
        # An unknown type is kept as well, since a later release may give it an effect.
        kept = sorted(
            statement.digest
            for statement in view.statements.signed_by(fingerprint)
            if authority.trusts(statement) or statement.type == StatementType.UNKNOWN
        )
        fields = {
            "key": retired.line,
            "role": "root" if is_root else "runner",
            "list": digest_bytes(hash_json(kept)).hex(),
        }
        yield UnsignedStatement([retired.digest, *kept], fields)

    return sign_and_store(repository, key, StatementType.RETIREMENT, draft)


def _refuse_if_ended(view: Snapshot, key: PublicKey, advice: str) -> None:
    if ending := view.authority.ending(key.fingerprint):
        raise InputError(f"{key.fingerprint} is {ending}, which is permanent; {advice}")


def _known_key(repository: Repository, source: PublicKeySource) -> PublicKey:
    """Also takes a fingerprint, since the file of a lost key may be lost too."""
    if not (isinstance(source, str) and source.startswith("SHA256:")):
        return load_public_key(source)
    for known in repository.read(trusted_keys):
        if known.fingerprint == source:
            return PublicKey.parse(known.public_key)
    raise NotFoundError(f"no key has the fingerprint {abridge(source)}; see `kstore trust list`")
