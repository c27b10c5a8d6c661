"""Lists the names that people use for one dtype, architecture, language or operation."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache

UNKNOWN = "unknown"

DTYPES: Mapping[str, tuple[str, ...]] = {
    "fp64": ("float64", "f64", "double"),
    "fp32": ("float32", "f32", "float"),
    "tf32": ("tfloat32", "tensorfloat32"),
    "fp16": ("float16", "f16", "half"),
    "bf16": ("bfloat16",),
    "fp8": ("float8", "f8"),
    "fp8_e4m3": ("float8_e4m3", "float8_e4m3fn", "fp8_e4m3fn", "e4m3", "e4m3fn"),
    "fp8_e4m3fnuz": ("float8_e4m3fnuz", "e4m3fnuz"),
    "fp8_e5m2": ("float8_e5m2", "e5m2"),
    "fp8_e5m2fnuz": ("float8_e5m2fnuz", "e5m2fnuz"),
    "fp8_e8m0": ("float8_e8m0fnu", "e8m0"),
    "fp4": ("float4", "f4"),
    "fp4_e2m1": ("float4_e2m1", "float4_e2m1fn", "float4_e2m1fn_x2", "e2m1"),
    "nvfp4": (),
    "mxfp4": (),
    "bool": (),
    **{f"int{bits}": (f"i{bits}",) for bits in (4, 8, 16, 32, 64)},
    **{f"uint{bits}": (f"u{bits}",) for bits in (4, 8, 16, 32, 64)},
}
"""Each dtype's usual name, with its other spellings."""

DTYPE_FAMILIES: Mapping[str, tuple[str, ...]] = {
    "fp8": ("fp8_e4m3", "fp8_e4m3fnuz", "fp8_e5m2", "fp8_e5m2fnuz"),
    "fp4": ("fp4_e2m1", "nvfp4", "mxfp4"),
}
"""Asking for a family finds each of its members."""

ARCHITECTURES: Mapping[str, tuple[str, ...]] = {
    "sm_70": ("v100",),
    "sm_75": ("t4",),
    "sm_80": ("a100", "a800", "a30"),
    "sm_86": ("a10", "a10g", "a40"),
    "sm_89": ("l4", "l40", "l40s"),
    "sm_90": ("h100", "h200", "h800", "h20", "gh200"),
    "sm_100": ("b100", "b200", "gb200"),
    "sm_103": ("b300", "gb300"),
    "gfx90a": ("mi210", "mi250", "mi250x"),
    "gfx942": ("mi300a", "mi300x", "mi325x"),
    "gfx950": ("mi350x", "mi355x"),
}
"""Each architecture's products, for the manifests that name only a product."""

ARCHITECTURE_FAMILIES: Mapping[str, tuple[str, ...]] = {
    "volta": ("sm_70",),
    "turing": ("sm_75",),
    "ampere": ("sm_80", "sm_86"),
    "ada": ("sm_89",),
    "hopper": ("sm_90",),
    "blackwell": ("sm_100", "sm_103", "sm_120"),
    "cdna2": ("gfx90a",),
    "cdna3": ("gfx942",),
    "cdna4": ("gfx950",),
}

LANGUAGES: Mapping[str, tuple[str, ...]] = {
    "cpp": ("c++", "cxx"),
    "cuda": ("cuda_cpp", "cuda_c", "cu"),
    "python": ("py",),
}

OPERATIONS: tuple[tuple[str, ...], ...] = (
    ("rmsnorm", "rms norm", "rms normalization", "root mean square norm"),
    ("layernorm", "layer norm", "layer normalization"),
    ("groupnorm", "group norm", "group normalization"),
    ("batchnorm", "batch norm", "batch normalization"),
    ("gemm", "matmul", "matrix multiplication", "matrix multiply", "general matrix multiplication"),
    ("gemv", "matvec", "matrix vector multiplication", "matrix vector product"),
    ("attention", "attn"),
    ("gqa", "grouped query attention", "group query attention"),
    ("mqa", "multi query attention", "multiquery attention"),
    ("mha", "multi head attention", "multihead attention"),
    ("mla", "multi head latent attention", "multihead latent attention", "multi latent attention"),
    ("dsa", "deepseek sparse attention"),
    ("sdpa", "scaled dot product attention"),
    ("moe", "mixture of experts"),
    ("mlp", "multilayer perceptron", "multi layer perceptron"),
    ("ffn", "feedforward", "feed forward", "feed forward network", "feedforward network"),
    ("ssm", "state space model"),
    ("gdn", "gated deltanet", "gated delta net", "gated delta network"),
    ("fft", "fast fourier transform"),
    ("conv", "convolution", "conv1d", "conv2d", "conv3d"),
    ("rope", "rotary", "rotary position embedding", "rotary positional embedding"),
    ("quantization", "quant"),
    ("forward", "fwd"),
    ("backward", "bwd"),
    ("topk", "top k"),
)
"""A row spells one operation. Its first two, and those of several words, stand for all."""


def _by_spelling(table: Mapping[str, tuple[str, ...]]) -> dict[str, str]:
    return {spelling: name for name, others in table.items() for spelling in (name, *others)}


_DTYPE_OF, _LANGUAGE_OF, _ARCHITECTURE_OF = map(_by_spelling, (DTYPES, LANGUAGES, ARCHITECTURES))
_SPELLINGS_OF = {name: row for row in OPERATIONS for name in row if name in row[:2] or " " in name}

words_in = re.compile(r"[^\W_]+").findall
"""Finds the runs of letters and digits in a text."""


def known_dtype(spelling: str) -> str | None:
    """Names the dtype that a word spells, if any: `torch.bfloat16` is `bf16`."""
    return _DTYPE_OF.get(spelling.lower().removeprefix("torch.").replace("-", "_"))


def dtype_named(spelling: str) -> str:
    return known_dtype(spelling) or spelling.lower()


def language_named(spelling: str) -> str:
    return _LANGUAGE_OF.get(spelling.lower(), spelling.lower())


def architecture_named(spelling: str) -> str:
    """Gives an architecture its usual name: `SM90a` is `sm_90`."""
    match = re.fullmatch(r"sm[_-]?([0-9]+)[af]?", spelling.lower())
    return f"sm_{match[1]}" if match else spelling.lower()


def known_architecture(spelling: str) -> str | None:
    name = architecture_named(spelling)
    is_known = name in ARCHITECTURE_FAMILIES or re.fullmatch("sm_[0-9]+|gfx[0-9a-f]+", name)
    return name if is_known else None


def is_known_product(word: str) -> bool:
    return word.lower() in _ARCHITECTURE_OF and word.lower() not in ARCHITECTURES


def architecture_names(hardware: Mapping[str, str]) -> list[str]:
    """Returns the stated architecture, or else the product's, and then its family."""
    name = architecture_named(hardware.get("architecture", UNKNOWN))
    if name == UNKNOWN:
        words = words_in(hardware.get("product", "").lower())
        implied = {_ARCHITECTURE_OF[word] for word in words if word in _ARCHITECTURE_OF}
        name = implied.pop() if len(implied) == 1 else UNKNOWN
    return _with_families([name], ARCHITECTURE_FAMILIES)


def dtype_names(dtypes: Collection[str]) -> list[str]:
    """Returns the names that find these dtypes: their own, and their families'."""
    return _with_families(dtypes, DTYPE_FAMILIES)


def _with_families(names: Collection[str], families: Mapping[str, tuple[str, ...]]) -> list[str]:
    return [
        *names,
        *(name for name, members in families.items() if not set(members).isdisjoint(names)),
    ]


def operation_spellings(word: str) -> tuple[str, ...]:
    """Lists an operation's spellings: `RMS-Norm` is `rms norm`, and so also `rmsnorm`."""
    return _SPELLINGS_OF.get(" ".join(words_in(word.lower())), (word,))


def license_names(expression: str | None) -> list[str]:
    """Returns the names that find an SPDX expression: `Apache-2.0` is also found by `apache`."""
    ids = re.findall(r"[a-z0-9.+-]+", (expression or UNKNOWN).lower())
    named = [name for name in ids if name not in ("and", "or", "with")]
    return [*named, *(name.partition("-")[0] for name in named)]


@lru_cache(256)
def names_model(asked: str, name: str) -> bool:
    """Tells whether `llama2-70b` is part of `Llama-2-70B (reference)`, whatever the punctuation."""
    wanted, given = map(model_parts, (asked, name))
    return bool(wanted) and f" {wanted} " in f" {given} "


def model_parts(name: str) -> str:
    """Parts a model's name into its words and numbers: `Llama2-70B` is `llama 2 70 b`."""
    return " ".join(re.findall(r"[^\W\d_]+|\d+(?:\.\d+)*", name.lower()))


def versions_in(name: str) -> list[str]:
    return re.findall(r"[^\W_]*\d(?:\.\d+)+", name.lower())


def longer_versions(name: str, asked: Collection[str]) -> Iterator[tuple[str, str]]:
    """Finds the versions in a name of which only the start was asked for: `99.9` is not `99`."""
    for version in versions_in(name):
        start, *rest = version.split(".")
        if start in asked and not all(part in asked for part in rest):
            yield version, start
