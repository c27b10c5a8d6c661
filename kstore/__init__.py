"""Keeps benchmark evidence the way git keeps source.

    with kstore.Store.init(path) as store:
        added = store.add(manifest)
        store.show(added.digests[0]).rank

The names here are the public API. Every module below this one may change.
"""

from importlib import import_module

__version__ = "0.1.0"

# A name is loaded at first use, so that a command pays only for what it needs. `__init__.pyi`
# lists the same names for type checkers.
_NAMES_BY_MODULE = {
    "importers.options": "Imported",
    "system.commands": "CommandError",
    "evidence.keys": "load_private_key load_public_key",
    "manifests.storeless": "Digested Validation",
    "model.as_json": "as_json",
    "model.canonical": "canonical_json",
    "model.errors": (
        "AmbiguousError DamagedError InputError InvalidInputError KstoreError NewerFormatError "
        "NotFoundError NotMaintainerError Problem RemoteError StoreError"
    ),
    "model.keys": "PassphraseError PrivateKey PublicKey",
    "model.manifest": "manifest_digest",
    "history.comparison": "Comparison ComparisonRow SuiteShift",
    "queries.diff": "Diff",
    "queries.dossier": "Dossier",
    "history.changes": "Change Point Series",
    "queries.refs": "Ref RefUpdate",
    "history.revisions": "Revision",
    "queries.rows": "RunRow",
    "evidence.run_verification": "RunVerification",
    "site.folder": "SiteSummary",
    "queries.statement_rows": "StatementRow",
    "queries.status": "Status",
    "evidence.trusted_keys": "TrustedKey",
    "maintenance.verification": "Verification",
    "rules.levels": "Level",
    "rules.verdicts": "Basis Verdict",
    "maintenance.collection": "Collected",
    "store": "Store",
    "sync.bundling": "Bundled",
    "sync.errors": "SealError",
    "sync.remotes": "Remote",
    "maintenance.repair": "Repaired RepairedVerification",
    "sync.results": "IncompletePullError Pulled Pushed",
    "sync.seals.sealing": "Sealed",
    "server.running": "Server",
    "sync.signers": "UntrustedKey",
    "manifests.adding": "Added",
    "evidence.reruns": "Rerun",
    "evidence.signing": "Signed",
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}

__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'kstore' has no attribute {name!r}")
    return getattr(import_module(f"kstore.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
