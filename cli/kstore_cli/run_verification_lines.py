"""Makes the lines that `verify RUN` prints."""

from collections.abc import Iterator

import kstore
from kstore.core.model.digests import short
from kstore_cli import output
from kstore_cli.dossier_lines import artifact_lines, reason_lines
from kstore_cli.trust_lines import chain_lines


def run_lines(found: "kstore.RunVerification") -> Iterator[str]:
    yield output.styled(f"{found.name}  {found.digest}", bold=True)
    yield from reason_lines(found.steps)
    yield from artifact_lines(found.artifacts)
    yield from (
        f"  {absent.field} {short(absent.digest)} is not in this store"
        for absent in found.incomplete
    )
    yield f"Pinned roots: {', '.join(found.roots) or 'none; pin one with `kstore trust root`'}"
    yield from chain_lines(found.chain)
    level = f"{found.evidence}{', and disputed' if found.disputed else ''}"
    if found.ok and found.correction:
        yield output.styled(f"Intact, but {found.correction} by a root: {level}.", fg="yellow")
    elif found.ok:
        yield output.styled(f"OK: {level}.", fg="green")
    yield from (output.styled(f"FAILED: {problem}.", fg="red") for problem in found.problems)
