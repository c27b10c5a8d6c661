"""Describes a host as an ExecutionEnvironment, and reads what a product's name says about it."""

from kstore.bench.formats.home import without_path
from kstore.bench.formats.results import Machine
from kstore.core.model.conversions import token_of
from kstore.core.model.hardware import CLOCK, PROCESSOR_ARCHITECTURES, words_of
from kstore.core.model.json_values import JsonObject

UNKNOWN = "unknown"
DESCRIBED_LABEL = "described_by"
"""Marks an environment that kstore described itself, for a recorded run."""
_VENDORS = {
    "nvidia": ("nvidia", "geforce", "quadro", "tesla"),
    "amd": ("amd", "radeon", "instinct"),
    "intel": ("intel",),
    "apple": ("apple",),
}
_RUNTIMES = {
    "python": "Python",
    "cpython": "Python",
    "pypy": "PyPy",
    "julia": "Julia",
    "jdk": "JDK",
}


def environment_spec(machine: Machine) -> JsonObject:
    """Makes the spec of the environment that a tool saw."""
    product = " ".join(CLOCK.sub("", machine.product or "").split())[:200] or UNKNOWN
    architecture = token_of((machine.architecture or UNKNOWN).lower())
    words = words_of(product)
    hardware: JsonObject = {
        "vendor": next((v for v, signs in _VENDORS.items() if words.intersection(signs)), UNKNOWN),
        "product": product,
        "architecture": PROCESSOR_ARCHITECTURES.get(architecture, architecture),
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


def runtime_of(machine: Machine) -> str | None:
    """Names the language's runtime among the libraries that a tool saw, as in `Python 3.11`."""
    versions = ((_RUNTIMES.get(name.lower()), pin) for name, pin in machine.libraries.items())
    return next(
        (f"{name} {without_path(pin[:100])}" for name, pin in versions if name and pin), None
    )


def testbed_spec(name: str) -> JsonObject:
    """Makes the spec of an environment that is known only by the user's name for it."""
    hardware = {"vendor": UNKNOWN, "product": name, "architecture": UNKNOWN}
    return {"hardware": hardware, "software": {}}
