"""Lists the commands as `kstore --help` groups them, and loads only the one that is run."""

from importlib import import_module

import click

SECTIONS = {
    "Most used": ("ci", "bench", "import", "compare", "best", "show", "site"),
    "Benchmarks over time": ("history", "bisect"),
    "Store": (
        *("init", "add", "template", "validate", "digest", "canon", "cat", "log", "query", "rank"),
        *("score", "refs", "source", "diff", "status", "verify", "export", "gc", "completion"),
    ),
    "Evidence": (
        *("key", "trust", "policy", "sign", "rerun", "attest", "retract", "supersede", "relabel"),
        *("ref", "purge", "submit"),
    ),
    "Sync": ("remote", "clone", "pull", "push", "bundle", "seal", "serve", "mcp"),
}
NAMES = tuple(name for names in SECTIONS.values() for name in names)

_COMMANDS_BY_MODULE = {
    "adding": ("init", "add", "submit", "template", "validate", "digest", "canon"),
    "showing": ("show", "cat", "source", "diff", "status", "refs", "completion"),
    "finding": ("log", "query", "rank", "best", "score", "export"),
    "maintenance": ("verify", "gc", "purge"),
    "evidence": ("sign", "rerun", "attest", "retract", "supersede", "relabel", "ref"),
    "trust": ("key", "trust", "policy"),
    "sync": ("remote", "clone", "pull", "push", "bundle", "seal"),
    "pages": ("site", "serve", "mcp"),
    "importing": ("import",),
    "comparing": ("compare", "history"),
    "measuring": ("bench", "bisect"),
    "ci": ("ci",),
}


def load_command(name: str) -> click.Command:
    """Gives the command `name`, which its module in `commands/` calls `NAME_command`."""
    module = next(module for module, names in _COMMANDS_BY_MODULE.items() if name in names)
    command: click.Command = vars(import_module(f"kstore_cli.commands.{module}"))[f"{name}_command"]
    return command
