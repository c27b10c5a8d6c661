"""Lists the commands as `kstore --help` groups them. Each is `command` in its own module."""

SECTIONS = {
    "Most used": ("ci", "bench", "import", "compare", "best", "show", "site"),
    "Benchmarks over time": ("history", "bisect"),
    "Store": (
        *("init", "add", "template", "validate", "digest", "canon", "cat", "log", "query", "rank"),
        *("score", "refs", "diff", "status", "verify", "export", "gc", "completion"),
    ),
    "Evidence": (
        *("key", "trust", "policy", "sign", "rerun", "attest", "retract", "supersede", "relabel"),
        *("ref", "purge"),
    ),
    "Sync": ("remote", "clone", "pull", "push", "bundle", "seal", "serve"),
}
NAMES = tuple(name for names in SECTIONS.values() for name in names)


def module_of(name: str) -> str:
    return "kstore_cli.commands." + ("import_results" if name == "import" else name)
