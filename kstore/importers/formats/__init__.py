"""Lists the formats that `import` reads. To add one, write its module and list it here."""

from kstore.importers.format import Format
from kstore.importers.formats import (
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
from kstore.importers.formats.plug_ins import plugged_in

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
