"""Tells from their names whether two processors, or two GPUs, are the same model."""

import re
from functools import lru_cache
from typing import NamedTuple

from kstore.core.model.json_values import JsonObject

CLOCK = re.compile(r"@ ?[0-9.]{1,10} ?[GM]Hz")
PROCESSOR_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}
"""The usual name of each architecture that some systems call otherwise."""

_BRANDING = {"nvidia", "amd", "intel", "apple", "geforce", "r", "tm"}
_MODEL_SUFFIXES = {"pcie", "nvl", "ti", "super", "laptop", "mig", "pro", "max", "ultra"}
_OF_GPUS = {"nvidia", "geforce", "quadro", "tesla", "instinct", "radeon"}
_OF_PROCESSORS = {"cpu", "processor", "xeon", "core", "epyc", "ryzen", "neoverse", "apple"}
_PACKAGING = r"(?i)\b(?:sxm[0-9]?|oam|gpu|tensor core|hbm[0-9]e?)\b"
_NAMING_FIELDS = ("vendor", "product", "architecture", "formFactor")
_BESIDE = " + "


class Hardware(NamedTuple):
    """The hardware that a process can see. Nothing in it names the host."""

    processor: str | None
    architecture: str
    gpus: tuple[str, ...] = ()
    """The distinct models of the GPUs."""
    driver: str | None = None
    """The version of the GPUs' driver."""

    @property
    def product(self) -> str:
        """The models on one line, such as `NVIDIA H200 + AMD EPYC 9654`."""
        return _BESIDE.join([*self.gpus, self.processor or f"{self.architecture} processor"])


def visible_difference(stated: JsonObject, seen: Hardware) -> str | None:
    """Says how a machine differs from an environment's `hardware`, or None if that cannot be seen.

    GPUs are compared with GPUs, and processors with processors. So a process without a GPU
    contradicts no GPU's name, and nothing contradicts a testbed's.
    """
    return _difference(seen, **{key: stated[key] for key in _NAMING_FIELDS if key in stated})


@lru_cache(maxsize=64)
def _difference(seen: Hardware, **stated: str) -> str | None:
    architecture, parts = stated.get("architecture", ""), stated["product"].split(_BESIDE)
    if stated.get("vendor") == architecture == "unknown":
        return None
    for part in parts:
        words = words_of(part)
        if words & _OF_PROCESSORS and "tensor" not in words:
            role, own = "processor", [*filter(None, [seen.processor])]
        elif words & _OF_GPUS or re.match("sm_|gfx", architecture):
            role, own = "GPU", list(seen.gpus)
        else:
            continue
        wanted = {**stated, "product": part}
        if own and not any(_may_be(wanted, name) for name in own):
            return f"this machine's {role} is {' or '.join(own)}, and the group's is {part}"
    is_of_processor = architecture in PROCESSOR_ARCHITECTURES.values()
    if is_of_processor and architecture != seen.architecture:
        return f"this machine's architecture is {seen.architecture}, and the group's {architecture}"
    return None


def _may_be(stated: JsonObject, seen: str) -> bool:
    """Either name may be the fuller one, and a driver leaves out how a GPU is packaged."""
    product, seen = (re.sub(_PACKAGING, " ", name) for name in (stated["product"], seen))
    fuller = f"{product} {re.sub(_PACKAGING, ' ', stated.get('formFactor', ''))}"
    return is_same_hardware({**stated, "product": product}, seen) or is_same_hardware(
        {"product": seen}, fuller
    )


def is_same_hardware(claimed: JsonObject, seen: str) -> bool:
    """Tells whether a product that a tool saw is the claimed one, which may be named less fully."""
    if len(parts := claimed["product"].split(_BESIDE)) > 1:
        return any(is_same_hardware({"product": part}, seen) for part in parts)
    product, words = (
        words_of(CLOCK.sub("", text)) - _BRANDING for text in (claimed["product"], seen)
    )
    form_factor = words_of(claimed.get("formFactor", ""))
    # These suffixes name another product: an `H100 PCIe` is no `H100`, nor a `4070 Ti` a `4070`.
    same_model = words & _MODEL_SUFFIXES == (product | form_factor) & _MODEL_SUFFIXES
    return bool(product) and product <= words and (same_model or words == product)


def testbed_names(environment: JsonObject) -> set[str]:
    """Gives the names by which a caller can mean an environment."""
    metadata, product = environment["metadata"], environment["spec"]["hardware"]["product"]
    return {metadata["name"], metadata.get("title", product), product}


def words_of(product: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", product.lower()))
