"""Lists the formats that `import` reads. To add one, write its module and list it here."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, NoReturn

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format
from kstore.bench.formats.results import Finding, Origin, Result
from kstore.bench.formats.tools import (
    asv,
    bencher,
    benchmarkdotnet,
    benchmarkjs,
    catch2,
    catch2_xml,
    console_time,
    dart,
    divan,
    gab_comment,
    gab_json,
    gbench,
    gbench_console,
    go,
    gungraun,
    gungraun_json,
    hyperfine,
    hyperfine2,
    jmh,
    julia,
    kernelbench,
    llama_bench,
    luau,
    nvbench,
    pyperf,
    pytest_benchmark,
    ruby,
    rust,
    serving,
    tables,
    traces,
    vitest,
)
from kstore.core.model.errors import FaultyValueError, InputError, KstoreError, abridge

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


__all__ = ["FORMATS", "plugged_in"]

_OF_OTHER_LANGUAGES = (
    *gab_comment.FORMATS,
    *rust.FORMATS,
    *go.FORMATS,
    *catch2.FORMATS,
    *catch2_xml.FORMATS,
    *gbench_console.FORMATS,
    *divan.FORMATS,
    *gungraun.FORMATS,
    *luau.FORMATS,
    *dart.FORMATS,
    *ruby.FORMATS,
    *llama_bench.FORMATS,
)

FORMATS: tuple[Format, ...] = (
    # Its files can be several documents in a row, which the others would refuse as faulty JSON.
    *gungraun_json.FORMATS,
    *gab_json.FORMATS,
    *traces.FORMATS,
    *nvbench.FORMATS,
    *pytest_benchmark.FORMATS,
    *pyperf.FORMATS,
    *gbench.FORMATS,
    *asv.FORMATS,
    *hyperfine2.FORMATS,
    *hyperfine.FORMATS,
    *jmh.FORMATS,
    *julia.FORMATS,
    *benchmarkdotnet.FORMATS,
    *vitest.FORMATS,
    *serving.FORMATS,
    *kernelbench.FORMATS,
    *bencher.FORMATS,
    *_OF_OTHER_LANGUAGES,
    *benchmarkjs.FORMATS,
    console_time.format_apart_from(_OF_OTHER_LANGUAGES),
    *tables.FORMATS,
)
"""The formats are tried in this order."""


# Loads the formats that other packages add through the entry point group `kstore.formats`.


_GROUP = "kstore.formats"


@cache
def plugged_in() -> Sequence[Format]:
    """Reads the entry points, which takes long enough to be left until no built-in format fits."""
    from importlib.metadata import entry_points

    points = sorted(entry_points(group=_GROUP), key=lambda point: (point.name, point.value))
    return [known for point in points for known in _loaded(point)]


def _loaded(point: "EntryPoint") -> list[Format]:
    package = f" of the package {point.dist.name}" if point.dist else ""
    plug_in = f"the format {point.name!r}{package}"
    try:
        with _blaming(f"{plug_in} cannot be loaded"):
            known = point.load()
            if not isinstance(known, Format):
                raise TypeError(f"{point.value} is not a kstore.Format")
    except (KstoreError, FaultyValueError) as error:
        return _broken(point.name, f"{error}; mend or uninstall it, or name a format with --from")

    def recognises(file: ResultFile) -> bool:
        with _blaming(f"{file.label}: {plug_in} failed"):
            return known.recognises(file)

    def read(file: ResultFile) -> Iterator[Finding]:
        with _blaming(f"{file.label}: {plug_in} failed"):
            yield from map(_checked, known.read(file))

    return [replace(known, recognises=recognises, read=read)]


def _broken(name: str, message: str) -> list[Format]:
    """Puts off the error until the format is needed, so that `--from` still reaches the others."""

    def refuse(file: ResultFile) -> NoReturn:
        raise InputError(message)

    return [Format(name, refuse, refuse), Format(name, refuse, refuse, syntax="log")]


def _checked(finding: object) -> Finding:
    if not isinstance(finding, Finding):
        raise TypeError(f"`read` gave a {type(finding).__name__}, not a kstore.Result")
    if isinstance(finding, Result):
        texts = (finding.name, finding.unit, finding.statistic)
        if not isinstance(finding.origin, Origin) or not all(isinstance(t, str) for t in texts):
            raise TypeError("a result needs an Origin, and text as its name, unit and statistic")
        for number in (finding.value, *finding.samples, *finding.spread.values()):
            if number is not None and type(number) not in (int, float):
                raise TypeError(f"{finding.name!r} has {number!r}, which is no int or float")
    return finding


@contextmanager
def _blaming(culprit: str) -> Iterator[None]:
    """Names the package in an error of its own. One about the user's file passes unchanged."""
    try:
        yield
    except (KstoreError, FaultyValueError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"{culprit}: {type(error).__name__}: {abridge(str(error), 300)}"
        ) from error
