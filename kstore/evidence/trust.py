"""Pins roots, and grants and revokes runners."""

from collections.abc import Iterator

from kstore.evidence.keys import PrivateKeySource, PublicKeySource, load_public_key
from kstore.evidence.signing import Signed, UnsignedStatement, sign_and_store
from kstore.evidence.trusted_keys import trusted_keys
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
    return key


def remove_root(repository: Repository, source: PublicKeySource) -> PublicKey:
    key = _known_key(repository, source)
    with repository.exclusive():
        roots = read_roots(repository.files)
        if key not in roots:
            raise NotFoundError(
                f"{key.fingerprint} is not a root of this store; "
                "a runner is withdrawn with `kstore trust revoke`"
            )
        write_roots(repository.files, (root for root in roots if root != key))
    return key


def grant(
    repository: Repository, source: PublicKeySource, operator: str, key: PrivateKeySource
) -> Signed:
    runner = load_public_key(source)

    def draft(view: Snapshot) -> Iterator[UnsignedStatement]:
        if runner.fingerprint in view.authority.revocations:
            raise InputError(
                f"{runner.fingerprint} is revoked, which is permanent; grant a new key instead"
            )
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


def _known_key(repository: Repository, source: PublicKeySource) -> PublicKey:
    """Also takes a fingerprint, since the file of a lost key may be lost too."""
    if not (isinstance(source, str) and source.startswith("SHA256:")):
        return load_public_key(source)
    for known in repository.read(trusted_keys):
        if known.fingerprint == source:
            return PublicKey.parse(known.public_key)
    raise NotFoundError(f"no key has the fingerprint {abridge(source)}; see `kstore trust list`")
