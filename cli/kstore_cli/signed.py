"""Says what was signed, and which keys are trusted."""

from collections.abc import Iterable, Iterator

import kstore
from kstore.core.model.digests import short
from kstore.core.model.text import count
from kstore_cli import output


def report_signed(signed: "kstore.Signed", done: str, as_json: bool) -> None:
    if as_json:
        output.print_json(signed)
    else:
        output.say(f"{done} (statement {short(signed.digest)})")
    warn_about(signed)


def warn_about(signed: "kstore.Signed") -> None:
    if not signed.trusted and signed.type != "attestation":
        output.note(
            f"The key {signed.signer} is not a granted runner here, or is revoked or retired, so "
            "this changes no level. A root can grant a key with `kstore trust grant`."
        )
    if signed.needs_seal and signed.trusted and signed.type != "attestation":
        output.note(
            "This store is sealed. Run `kstore seal` again, or sealed pulls will miss this."
        )


def key_origin(key: "kstore.TrustedKey") -> str:
    """Says how a key came by its role, and who retired it."""
    parts = (
        "pinned" if key.pinned else None,
        key.delegated_by and f"delegated by {key.delegated_by}",
        key.retired_by and f"retired by {key.retired_by}",
    )
    return ", ".join(filter(None, parts))


def chain_lines(keys: Iterable["kstore.TrustedKey"]) -> Iterator[str]:
    """Says nothing if the pinned keys are the whole chain."""
    roots = [key for key in keys if key.role == "root"]
    if all(key.pinned and not key.retired for key in roots):
        return
    yield "Chain of roots:"
    for key in roots:
        notes = filter(None, (key_origin(key), "revoked" if key.revoked else None))
        yield f"  {key.fingerprint}  {', '.join(notes)}"


def voided_lines(voided: "kstore.Voided") -> Iterator[str]:
    role = "root" if voided.is_root else "key"
    counts = ", ".join(f"{name}: {number:,}" for name, number in voided.statements.items())
    total = count(sum(voided.statements.values()), "statement")
    yield f"Revoking the {role} {voided.fingerprint} voids {total}{f' ({counts})' * bool(counts)}."
    yield from (f"  {key} loses its role." for key in voided.keys)
    if voided.runs_lowered:
        yield f"  It lowers the level of {count(voided.runs_lowered, 'run')}."
    if voided.runs_restored:
        yield f"  It lets {count(voided.runs_restored, 'retracted or superseded run')} rank again."
    if "purge" in voided.statements:
        yield "  What it purged can come back from other copies."
    if not voided.roots_left:
        yield "  No root is left that can sign. Every reader must pin a new one."
    if voided.is_root:
        yield "For a key that was not stolen, `kstore trust retire` keeps what it has signed."
