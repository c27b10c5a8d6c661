"""Reads and checks what a caller gives as a candidate's source and config."""

import os
from collections.abc import Mapping
from pathlib import Path

from kstore.core.manifests.adding import refuse_private_key
from kstore.core.model.candidates import Candidate, Config, ConfigValue, config_setting
from kstore.core.model.errors import InputError, abridge
from kstore.core.model.json_values import plain_json
from kstore.core.model.limits import MAX_SOURCE_BYTES, MAX_TEXT, MIB
from kstore.core.system.disk import reading

Code = str | bytes | os.PathLike[str]
"""A source is its text, its bytes, or the path object of its file."""


def read_candidate(source: Code, config: Config, language: str | None = None) -> Candidate:
    """Reads a source. Text is stored as UTF-8, and a file exactly as it is."""
    label, file_name = "`source`", None
    if isinstance(source, os.PathLike):
        label, file_name = os.fspath(source), Path(source).name
        with reading(label), Path(source).open("rb") as file:
            data = file.read(MAX_SOURCE_BYTES + 1)
    elif isinstance(source, str):
        # The name of a file would be stored as the code, and every version would look the same.
        if "\n" not in source and os.path.isfile(source):  # noqa: PTH113
            raise InputError(f"`source` is text, but {abridge(source)!r} is a file; give a Path")
        data = plain_json(source, ("source",)).encode()
    elif isinstance(source, bytes | bytearray):
        data = bytes(source)
    else:
        raise InputError(f"`source` must be text, bytes or a Path, not a {type(source).__name__}")
    if len(data) > MAX_SOURCE_BYTES:
        raise InputError(f"{label} is larger than the limit of {MAX_SOURCE_BYTES // MIB} MiB")
    refuse_private_key(data, label)
    return Candidate(data, config, language and language.lower(), file_name=file_name)


def checked_config(given: Mapping[str, object] | None) -> dict[str, ConfigValue]:
    """Copies a config into JSON's own types, and refuses all but scalars of a bounded size."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"`config` must be a mapping, not a {type(given).__name__}")
    config: dict[str, ConfigValue] = plain_json(given or {}, ("config",))
    for key, value in config.items():
        if not key or key != key.strip() or "=" in key:
            raise InputError(
                f"a key of `config` cannot be {abridge(key)!r}; it is a name, without ="
            )
        if not isinstance(value, ConfigValue):
            raise InputError(
                f"config.{abridge(key)} must be a number, text, a boolean or None; give each of "
                "its members a key of its own"
            )
        if len(config_setting(key, value)) > MAX_TEXT:
            raise InputError(f"config.{abridge(key)} and its value exceed {MAX_TEXT} characters")
    return config
