"""Turns a dossier into lines for a terminal."""

from collections.abc import Iterable, Iterator, Sequence

import kstore
from kstore.core.evidence.levels import Reason
from kstore.core.model.digests import short
from kstore.core.model.manifest_text import Line, flatten
from kstore.core.model.text import count
from kstore.core.model.units import format_quantity
from kstore.core.queries.dossier import Artifact, Dossier, StatementRow
from kstore.core.queries.dossier_text import RunText
from kstore_cli import output
from kstore_cli.output import styled
from kstore_cli.run_columns import evidence_text
from kstore_cli.signed import chain_lines

_WIDEST_LABEL = 30
_MOST_STATEMENTS = 25


def dossier_lines(dossier: Dossier) -> Iterator[str]:
    yield from _other_lines(dossier) if dossier.row is None else _run_lines(dossier)
    artifacts, statements = artifact_lines(dossier.artifacts), _statement_lines(dossier.statements)
    is_run = dossier.row is not None
    yield from _section("Artifacts", list(artifacts) or ["  No artifacts are named."] * is_run)
    yield from _section("Statements", list(statements) or ["  No attestations or reruns."] * is_run)
    others = (line for metadata in dossier.variants for line in flatten(metadata))
    yield from _section("Other metadata for this digest", _aligned(list(others)))
    if is_run:
        yield from _section("Cite", [f"  {RunText(dossier).citation}"])


def reason_lines(reasons: Iterable[Reason]) -> Iterator[str]:
    for reason in reasons:
        basis = f" [{', '.join(map(short, reason.statements))}]" if reason.statements else ""
        yield f"  {'✓' if reason.holds else '✗'} {reason.text}{basis}"


def artifact_lines(artifacts: Iterable[Artifact]) -> Iterator[str]:
    states = {"intact": "present and intact", "absent": "absent", "damaged": "DAMAGED"}
    return _aligned(
        [
            (a.field.removesuffix(".digest"), f"{short(a.digest)}  {states[a.state]}")
            for a in artifacts
        ]
    )


def _run_lines(dossier: Dossier) -> Iterator[str]:
    assert dossier.row is not None
    text = RunText(dossier)
    yield styled(text.title, bold=True)
    yield styled(f"{text.measurement} · {evidence_text(dossier.row)}", fg="cyan")
    yield from filter(None, (text.witnessed, text.standing, text.against_leader, text.highlights))
    for title, lines in text.sections():
        yield from _section(title, _aligned(lines))
    yield from _section(f"Evidence: {evidence_text(dossier.row)}", reason_lines(dossier.reasons))
    if dossier.rerun_of:
        place = "ranks in its place" if dossier.rank else "is listed there"
        yield f"  It is a rerun of {short(dossier.rerun_of)}, and {place}."
    reruns = [
        (
            short(row.digest),
            f"{row.quantity or row.status}  {row.observed_at}  {row.name}"
            + (f"  rank {row.rank}" if row.rank else ""),
        )
        for row in dossier.reruns
    ]
    yield from _section("Reruns", _aligned(reruns))


def _other_lines(dossier: Dossier) -> Iterator[str]:
    yield styled(f"{dossier.kind} {dossier.name or ''}".rstrip(), bold=True)
    yield dossier.digest
    if dossier.size is not None:
        yield f"{format_quantity(dossier.size, 'bytes')}; `kstore cat` prints it."
    if dossier.kind == "Group":
        yield f"{count(dossier.ranked, 'ranked run')}; `kstore rank` lists them."
    if dossier.leader is not None:
        yield f"Leader: {dossier.leader.name}, {dossier.leader.quantity}"
    if dossier.manifest is not None:
        for part in ("metadata", "spec"):
            yield from _section(part.capitalize(), _aligned(list(flatten(dossier.manifest[part]))))


def _statement_lines(statements: Sequence[StatementRow]) -> Iterator[str]:
    # Anyone can sign, so strangers must not be able to push a maintainer's word off the list.
    for row in sorted(statements, key=lambda row: not row.trusted)[:_MOST_STATEMENTS]:
        standing = "trusted" if row.trusted else "untrusted"
        yield f"  {short(row.digest)}  {row.type}, {standing}: {row.summary}"
        yield f"  {'':12}  signed {row.signed_at[:10]} by {' '.join((*row.operators, row.signer))}"
    if len(statements) > _MOST_STATEMENTS:
        yield f"  and {len(statements) - _MOST_STATEMENTS:,} more, which --json lists"


def _section(title: str, lines: Iterable[str]) -> Iterator[str]:
    if body := list(lines):
        yield from ("", styled(title, bold=True), *body)


def _aligned(lines: Sequence[Line]) -> Iterator[str]:
    width = min(max((len(label) for label, _ in lines), default=0), _WIDEST_LABEL)
    return (f"  {label:{width}}  {text}" if width else f"  {text}" for label, text in lines)


def run_lines(found: "kstore.RunVerification") -> Iterator[str]:
    yield output.styled(f"{found.name}  {found.digest}", bold=True)
    yield from reason_lines(found.steps)
    yield from artifact_lines(found.artifacts)
    yield from (
        f"  {absent.field} {short(absent.digest)} is not in this store"
        for absent in found.incomplete
    )
    if found.measured is not None:
        unit = found.unit or ""
        claimed = "no value" if found.value is None else format_quantity(found.value, unit)
        yield f"Runners measured {format_quantity(found.measured, unit)}; the run claims {claimed}."
    yield f"Pinned roots: {', '.join(found.roots) or 'none; pin one with `kstore trust root`'}"
    yield from chain_lines(found.chain)
    level = f"{found.evidence}{', and disputed' if found.disputed else ''}"
    if found.ok and found.correction:
        yield output.styled(f"Intact, but {found.correction} by a root: {level}.", fg="yellow")
    elif found.ok:
        yield output.styled(f"OK: {level}.", fg="green")
    yield from (output.styled(f"FAILED: {problem}.", fg="red") for problem in found.problems)
