"""Reports what a command has signed."""

import kstore
from kstore.core.model.digests import short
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
