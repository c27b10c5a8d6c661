"""Defines a candidate, which is code to measure, and how manifests state one.

A candidate's source and config are all that its manifest's digest covers, apart from the operation
of a kernel. Its name, language and licence are metadata, so the same code has one digest anywhere.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from math import inf
from typing import NamedTuple

from kstore.core.model.digests import digest_of
from kstore.core.model.errors import InputError
from kstore.core.model.json_values import JsonObject, parse_json
from kstore.core.model.kinds import manifest_of
from kstore.core.model.spellings import UNKNOWN

ConfigValue = str | int | float | bool | None
Config = Mapping[str, ConfigValue]

LANGUAGE_LABEL = "language"
LICENSE_LABEL = "license"
FILE_NAME_LABEL = "file_name"
PARENT_LABEL = "parent"
"""A label of a run, which has the digest of the run that it was derived from."""

SUBMITTED = "kstore-submission"
"""The `sourceNative.source` of a run that asks to be measured, and claims no value."""

SUBMITTED_STATUS = "submitted"
"""What listings call a submission that runners have not found correct. Its manifest says `passed`,
since KernelIndex's schema has no status for a run that is yet to be made."""

CONFIG_BUILD = "config"
"""KernelIndex's schema has no field for a config, so it is the build variant of this name."""


class Candidate(NamedTuple):
    """A source with its config, and what is known about the source."""

    source: bytes
    config: Config
    language: str | None = None
    license: str | None = None
    file_name: str | None = None

    def manifest(self, operation: str | None, metadata: JsonObject) -> JsonObject:
        """Makes its manifest for the kernels of an operation, or for any named benchmark."""
        stated = {
            LANGUAGE_LABEL: self.language,
            LICENSE_LABEL: self.license,
            FILE_NAME_LABEL: self.file_name,
        }
        if labels := {key: text for key, text in stated.items() if text}:
            metadata = {**metadata, "labels": labels}
        spec: JsonObject = {"source": {"contentDigest": digest_of(self.source)}}
        if operation is None:
            return manifest_of("CandidateRevision", metadata, spec | {"config": dict(self.config)})
        spec |= {
            "projectRevision": {},
            "operation": {"specDigest": operation},
            "callable": {"language": UNKNOWN},
            "support": {"hardwareArchitectures": [], "dtypes": []},
            "licensing": {},
        }
        if self.config:
            settings = (config_setting(*item) for item in sorted(self.config.items()))
            numbered = {f"setting_{number}": text for number, text in enumerate(settings, 1)}
            build = {"name": CONFIG_BUILD, "install": {"kind": "source"}, "requirements": numbered}
            spec["buildVariants"] = [build]
        return manifest_of("ImplementationRevision", metadata, spec)


def config_setting(key: str, value: ConfigValue) -> str:
    """Spells a setting as `KEY=JSON`. Equal numbers, such as 32 and 32.0, have one spelling."""
    from kstore.core.model.canonical import canonical_bytes

    return f"{key}={canonical_bytes(value).decode()}"


def config_text(config: Config) -> str:
    """Spells a config for people: `BLOCK=32 layout=row`."""
    return " ".join(f"{key}={value_text(value)}" for key, value in sorted(config.items()))


def value_text(value: ConfigValue) -> str:
    """Spells a config's value as users type it, which `config_value` reads."""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e21
    if isinstance(value, str) or type(value) is int:
        return str(value)
    return f"{value:.0f}" if is_whole else json.dumps(value)


def config_value(text: str) -> ConfigValue:
    """Reads a typed value: a JSON scalar if it is one, and otherwise the text itself."""
    with suppress(InputError):
        value = parse_json(text.encode(errors="replace"))
        if isinstance(value, ConfigValue) and value not in (inf, -inf):
            return value
    return text


def config_of(implementation: JsonObject) -> dict[str, ConfigValue]:
    """Reads the config from the manifest of what a run measured. Most have none."""
    spec = implementation["spec"]
    config = dict(spec.get("config", {}))
    for build in spec.get("buildVariants", ()):
        if build["name"] == CONFIG_BUILD:
            settings = (text.partition("=") for text in build.get("requirements", {}).values())
            config |= {key: config_value(text) for key, _, text in sorted(settings)}
    return config


def source_digest_of(implementation: JsonObject) -> str | None:
    digest: str | None = implementation["spec"].get("source", {}).get("contentDigest")
    return digest


def file_name_of(implementation: JsonObject) -> str | None:
    """Gives the name that the source had. A stranger may have chosen it, so it is no safe path."""
    stated: str | None = implementation["spec"].get("source", {}).get("fileName")
    return stated or implementation["metadata"].get("labels", {}).get(FILE_NAME_LABEL)


def submitted_measure(measure: str) -> JsonObject:
    """Makes the part of a submission's spec that names its group's `metric:statistic:unit`.

    KernelIndex's schema has no other field that can name a measure without a value.
    """
    return {"sourceNative": {"source": SUBMITTED, "externalId": measure}}


def measure_asked_for(spec: JsonObject) -> str | None:
    """Reads what `submitted_measure` wrote, or gives None if the run is no submission."""
    native = spec.get("sourceNative", {})
    measure: str = native.get("externalId", "") if native.get("source") == SUBMITTED else ""
    return measure if re.fullmatch(r"[a-z]\w*:[a-z]\w*:[a-z]\w*", measure, re.ASCII) else None


def parent_of(run: JsonObject) -> str | None:
    parent: str = run["metadata"].get("labels", {}).get(PARENT_LABEL, "")
    return parent if re.fullmatch("sha256:[0-9a-f]{64}", parent) else None
