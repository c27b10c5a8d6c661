"""Keeps benchmark evidence the way git keeps source.

    with kstore.Store.init(path) as store:
        added = store.add(manifest)
        store.show(added.digests[0]).rank

The names here are the public API. Every module below this one may change.
"""

from importlib import import_module

__version__ = "0.2.0"

# A name is loaded at first use, so that a command pays only for what it needs. `__init__.pyi`
# lists the same names for type checkers.
_NAMES_BY_MODULE = {
    "ci.report": "CiReport PublishingError",
    "evidence.keys": "load_private_key load_public_key",
    "evidence.policies": "CurrentPolicy",
    "evidence.reruns": "Rerun",
    "evidence.run_verification": "Incomplete RunVerification",
    "evidence.signing": "Signed",
    "evidence.trusted_keys": "TrustedKey",
    "evidence.voiding": "Voided",
    "history.comparison": "Comparison ComparisonRow SuiteShift",
    "history.revisions": "Revision",
    "history.series": "Change Point Series",
    "importers.files": "ResultFile",
    "importers.format": "Format",
    "importers.nodes": "Node",
    "importers.options": "Imported",
    "importers.results": "Machine Note Origin Result Skipped",
    "maintenance.collection": "Collected",
    "maintenance.mirrors.unlisted": "RemoteCollected",
    "maintenance.mirrors.verification": "RemoteVerification",
    "maintenance.purge": "Purge PurgeItem",
    "maintenance.repair": "Repaired RepairedVerification",
    "maintenance.verification": "Verification",
    "manifests.adding": "Added",
    "manifests.storeless": "Digested Validation",
    "measuring.bench": "BenchInterrupted",
    "measuring.bisecting": "BisectInterrupted Bisection SkippedCommit",
    "measuring.sides": "SideError",
    "model.as_json": "as_json",
    "model.canonical": "canonical_json",
    "model.errors": (
        "AmbiguousError DamagedError InputError InvalidInputError KstoreError NewerFormatError "
        "NoBaseError NotFoundError NotMaintainerError NothingInCommonError Problem RemoteError "
        "StoreError"
    ),
    "model.keys": "PassphraseError PrivateKey PublicKey",
    "model.manifest": "manifest_digest",
    "model.statement": "StatementType",
    "queries.best": "BestRow",
    "queries.diff": "Diff",
    "queries.dossier": "Artifact Dossier",
    "queries.group_facts": "GroupFacts",
    "queries.placement": "Placement",
    "queries.provenance": "CodeOrigin Link",
    "queries.refs": "Ref RefUpdate",
    "queries.rows": "RunRow",
    "queries.standings": "Standing",
    "queries.statement_rows": "StatementRow",
    "queries.status": "Status",
    "queries.terms_to_drop": "TermToDrop",
    "rules.differences": "Difference",
    "rules.evidence": "Reason",
    "rules.levels": "Level",
    "rules.runs": "Quantity",
    "rules.verdicts": "Basis Verdict",
    "server.running": "Server",
    "site.folder": "SiteSummary",
    "store": "Store",
    "sync.bundling": "Bundled",
    "sync.errors": "NoMirrorError SealError",
    "sync.remotes": "Remote",
    "sync.results": "IncompletePullError Pulled Pushed",
    "sync.seals.sealing": "Sealed",
    "sync.signers": "UntrustedKey",
    "sync.transports.base": "PushRefusedError ReadOnlyError",
    "system.commands": "CommandError",
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}

__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'kstore' has no attribute {name!r}")
    return getattr(import_module(f"kstore.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
