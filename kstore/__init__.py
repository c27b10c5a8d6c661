"""Keeps benchmark evidence the way git keeps source.

    with kstore.Store.init(path) as store:
        added = store.add(manifest)
        store.show(added.digests[0]).rank

The names here are the public API. Every module below this one may change.
"""

from importlib import import_module

from kstore.core import __version__ as __version__

# A name is loaded at first use, so that a command pays only for what it needs. `__init__.pyi`
# lists the same names for type checkers.
_NAMES_BY_MODULE = {
    "bench.ci.report": "CiReport PublishingError",
    "bench.formats.files": "ResultFile",
    "bench.formats.format": "Format",
    "bench.formats.nodes": "Node",
    "bench.formats.options": "Imported",
    "bench.formats.results": "Machine Note Origin Result Skipped",
    "bench.importing.recorder": "Batch",
    "bench.measuring.bench": "BenchInterrupted",
    "bench.measuring.bisecting": "BisectInterrupted Bisection SkippedCommit",
    "bench.measuring.sides": "SideError",
    "bench.series.comparison": "Comparison ComparisonRow SuiteShift",
    "bench.series.lasting": "LastingSlowdown",
    "bench.series.notes": "ComparisonNote NoteCode",
    "bench.series.history": "Change Point Series",
    "bench.series.revisions": "Revision",
    "bench.series.verdicts": "Basis Verdict",
    "bench.settings": "Acceptance Bound",
    "core.evidence.corrections": "CurrentPolicy",
    "core.evidence.key_files": "load_private_key load_public_key",
    "core.evidence.levels": "Reason Witness",
    "core.evidence.policy": "Level",
    "bench.measuring.rerunning": "Attempt",
    "core.evidence.reruns": "Rerun",
    "core.evidence.run_verification": "Incomplete RunVerification",
    "core.evidence.signing": "Signed",
    "core.evidence.submissions": "Submitted",
    "core.evidence.trust": "TrustedKey UntrustedKey Voided",
    "core.maintenance.collection": "Collected RemoteCollected",
    "core.maintenance.mirrors": "RemoteVerification",
    "core.maintenance.purge": "Purge PurgeItem",
    "core.maintenance.repair": "Repaired RepairedVerification",
    "core.maintenance.verification": "Verification",
    "core.manifests.adding": "Added Digested Validation",
    "core.model.canonical": "canonical_json",
    "core.model.errors": (
        "AmbiguousError DamagedError InputError InvalidInputError KstoreError NewerFormatError "
        "NoBaseError NotFoundError NotMaintainerError NothingInCommonError Problem RemoteError "
        "StoreError"
    ),
    "core.model.json_values": "as_json",
    "core.model.keys": "PassphraseError PrivateKey PublicKey",
    "core.model.manifest": "manifest_digest",
    "core.model.statement": "StatementType",
    "core.queries.best": "BestRow Leaders SweepRow TermToDrop",
    "core.queries.diff": "Diff Difference",
    "core.queries.dossier": "Artifact Dossier StatementRow",
    "core.queries.listings": "RecordRow",
    "core.queries.refs": "Ref RefUpdate",
    "core.queries.status": "Status",
    "core.queries.provenance": "CodeOrigin Link",
    "core.ranking.group_facts": "GroupFacts",
    "core.ranking.groups": "Quantity",
    "core.ranking.rows": "Placement RunRow",
    "core.ranking.standings": "Standing",
    "core.sync.bundling": "Bundled",
    "core.sync.remotes": "Remote",
    "core.sync.results": (
        "IncompletePullError IncompletePushError NoMirrorError Pulled Pushed SealError"
    ),
    "core.sync.sealing": "Sealed",
    "core.sync.transports.base": "PushRefusedError ReadOnlyError",
    "core.system.processes": "CommandError",
    "store": "Store",
    "web.server.running": "Server",
    "web.site.publishing": "SiteSummary",
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}

__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'kstore' has no attribute {name!r}")
    return getattr(import_module(f"kstore.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
