"""Describes a host as an ExecutionEnvironment, and reads what a product's name says about it."""

import re

from kstore.bench.formats.home import without_path
from kstore.bench.formats.results import Machine
from kstore.core.model.conversions import token_of
from kstore.core.model.json_values import JsonObject

UNKNOWN = "unknown"
_VENDORS = {
    "nvidia": ("nvidia", "geforce", "quadro", "tesla"),
    "amd": ("amd", "radeon", "instinct"),
    "intel": ("intel",),
    "apple": ("apple",),
}
_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}
_BRANDING = {*_VENDORS, "geforce", "r", "tm"}
_MODEL_SUFFIXES = {"pcie", "nvl", "ti", "super", "laptop", "mig", "pro", "max", "ultra"}
_CLOCK = re.compile(r"@ ?[0-9.]{1,10} ?[GM]Hz")


def environment_spec(machine: Machine) -> JsonObject:
    """Makes the spec of the environment that a tool saw."""
    product = " ".join(_CLOCK.sub("", machine.product or "").split())[:200] or UNKNOWN
    architecture = token_of((machine.architecture or UNKNOWN).lower())
    words = _words(product)
    hardware: JsonObject = {
        "vendor": next((v for v, signs in _VENDORS.items() if words.intersection(signs)), UNKNOWN),
        "product": product,
        "architecture": _ARCHITECTURES.get(architecture, architecture),
    }
    if machine.count:
        hardware["count"] = machine.count
    libraries = {
        token_of(name): without_path(pin[:100]) for name, pin in machine.libraries.items() if pin
    }
    software: JsonObject = {}
    if machine.system:
        software["operatingSystem"] = machine.system.lower()[:200]
    if "torch" in libraries:
        software["framework"] = {"name": "pytorch", "version": libraries.pop("torch")}
    if "cuda" in libraries:
        software["cudaToolkit"] = libraries.pop("cuda")
    if libraries:
        software["libraries"] = libraries
    return {"hardware": hardware, "software": software}


def testbed_spec(name: str) -> JsonObject:
    """Makes the spec of an environment that is known only by the user's name for it."""
    hardware = {"vendor": UNKNOWN, "product": name, "architecture": UNKNOWN}
    return {"hardware": hardware, "software": {}}


def is_same_hardware(claimed: JsonObject, seen: str) -> bool:
    """Tells whether a product that a tool saw is the claimed one, which may be named less fully."""
    product, words = (
        _words(_CLOCK.sub("", text)) - _BRANDING for text in (claimed["product"], seen)
    )
    form_factor = _words(claimed.get("formFactor", ""))
    # These suffixes name another product: an `H100 PCIe` is no `H100`, nor a `4070 Ti` a `4070`.
    same_model = words & _MODEL_SUFFIXES == (product | form_factor) & _MODEL_SUFFIXES
    return bool(product) and product <= words and (same_model or words == product)


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", text.lower()))
