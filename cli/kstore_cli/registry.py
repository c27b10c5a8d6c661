"""The commands, as `kstore --help` groups them. Each is `command` in the module of its name."""

SECTIONS = {
    "Store": (
        *("init", "add", "template", "validate", "digest", "canon", "show", "cat", "log", "query"),
        *("rank", "refs", "diff", "status", "verify", "export", "gc", "completion"),
    ),
    "Evidence": (
        "key",
        "trust",
        "sign",
        "rerun",
        "attest",
        "retract",
        "supersede",
        "relabel",
        "ref",
        "policy",
        "purge",
    ),
    "Sync": ("remote", "clone", "pull", "push", "bundle", "seal", "serve"),
    "Results": ("import", "compare", "bench", "bisect", "history", "site"),
}
NAMES = tuple(name for names in SECTIONS.values() for name in names)


def module_of(name: str) -> str:
    return "kstore_cli.commands." + ("import_results" if name == "import" else name)
