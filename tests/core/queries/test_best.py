"""`best`, the terms about sizes and code, and where a kernel comes from."""

import json

import pytest

import kstore
from kstore import manifest_digest
from tests.support import manifests as make

_COMMIT = "0123456789" * 4


def _operation(width):
    tensor = {"name": "x", "tensor": {"shape": ["tokens", "width"], "dtype": "bf16"}}
    axes = {
        "tokens": {"role": "variable", "type": "integer"},
        "width": {"role": "constant", "type": "integer", "value": width},
    }
    spec = {**make.operation()["spec"], "axes": axes, "inputs": [tensor], "family": "normalization"}
    named = make.manifest("OperationSpec", f"rms_norm_w{width}", **spec)
    return make.with_metadata(named, description="It is often fused with softmax.")


def _workload(width, tokens, dtype):
    spec = {
        "operationSpecDigest": manifest_digest(_operation(width)),
        "correctness": {"comparator": "allclose"},
    }
    if isinstance(tokens, list):
        cases = [{"externalId": str(size), "axes": {"tokens": size}} for size in tokens]
        aggregation = {"metric": "latency", "statistic": "mean"}
        return make.manifest("WorkloadSuite", "suite", cases=cases, aggregation=aggregation, **spec)
    tensors = {"x": {"shape": [tokens, width], "dtype": dtype}}
    return make.manifest("WorkloadCase", "case", axes={"tokens": tokens}, tensors=tensors, **spec)


def _kernel(language, **spec):
    made = make.implementation(language)
    made["spec"] |= {"callable": {"language": language}, **spec}
    return made


_CUDA = _kernel("cuda")
_TRITON = _kernel(
    "triton",
    licensing={"declared": "MIT OR Apache-2.0"},
    projectRevision={"repository": "https://github.com/example/kernels.git", "commit": _COMMIT},
    buildVariants=[{"name": "wheel", "install": {"kind": "pip", "package": "k", "version": "2"}}],
)


def _measured(name, tokens, width=4096, dtype="bfloat16", gpu="NVIDIA B200", by=_CUDA, **spec):
    environment = make.environment(gpu)
    environment["spec"]["hardware"]["architecture"] = "unknown"
    parts = {
        "workload": _workload(width, tokens, dtype),
        "environment": environment,
        "implementation": by,
    }
    return [_operation(width), {"run": make.run(name, **spec, **_digests(parts)), **parts}]


def _digests(parts):
    return {f"{role}Digest": manifest_digest(part) for role, part in parts.items()}


@pytest.fixture(scope="module")
def kernels():
    with kstore.Store.memory() as store:
        store.add(
            *(_measured(f"t{tokens}", tokens) for tokens in (64, 512, 2048, 8192)),
            _measured("slower", 2048, by=_TRITON, nanoseconds=1250),
            _measured("failed", 1000, status="timeout"),
            _measured("half", 2048, dtype="float16"),
            _measured("hopper", 2048, gpu="NVIDIA H100"),
            _measured("suite", [64, 2048]),
            *(_measured(f"w{width}", 16, width) for width in (1024, 2048, 8192)),
        )
        yield store


def _fits(store, terms):
    return {row.name: "; ".join(row.differences) for row in store.best(terms)}


def test_exact_fits_come_first_and_each_near_one_says_what_differs(kernels):
    rows = kernels.best("rmsnorm", "tokens=2048", "width=4096", "bf16", "B200")
    assert [(row.name, row.match, row.differences) for row in rows[:2]] == [
        ("t2048", "exact", ()),
        ("suite", "near", ("a suite of 2 cases, of which 1 fits",)),
    ]
    assert {row.name: (row.match, row.differences) for row in rows[2:]} == {
        "half": ("near", ("dtype fp16, not bf16",)),
        "hopper": ("near", ("gpu NVIDIA H100, not B200",)),
    }
    first = kstore.as_json(rows[0])
    assert (first["gpu"], first["dtypes"], first["lead"]) == ("NVIDIA B200", ["bf16"], 1.25)
    assert (first["axes"], first["license"]) == ({"tokens": 2048, "width": 4096}, None)


@pytest.mark.parametrize(
    "size", ["tokens=1000 4096", "1000 4096", "shape:1000x4096", "1000 × 4096", "1,000 4,096"]
)
def test_a_size_that_nobody_measured_gets_its_neighbours(kernels, size):
    found = _fits(kernels, f"rmsnorm {size} dtype:bf16 gpu:B200")
    assert found.keys() == {"t512", "t2048", "suite"}
    assert "512" in found["t512"]
    assert "not 1000" in found["t512"]


def test_the_neighbours_on_a_constant_axis_are_other_operations(kernels):
    assert _fits(kernels, "rmsnorm width=3000 tokens=16") == {
        "w2048": "width=2048, not 3000",
        "w8192": "width=8192, not 3000",
    }


def test_a_shape_may_be_spread_over_a_shells_arguments(kernels):
    assert kernels.best("rmsnorm", "2048", "x", "4096") == kernels.best("rmsnorm 2048x4096")


@pytest.mark.parametrize("name", ["rms norm", "RMS-Norm", "rms_norm", "rmsnorm"])
def test_every_spelling_of_an_operation_finds_every_other(name):
    with kstore.Store.memory() as store:
        for benchmark in ("rmsnorm", "fused_rms_norm", "softmax"):
            store.record(benchmark, 1, "ms")
        assert {row.benchmark for row in store.best(*name.split())} == {"rmsnorm", "fused_rms_norm"}


@pytest.mark.parametrize(
    "terms", ["rmsnorm, tokens=2,048, bf16, B200", "rmsnorm tokens=2048, bf16 B200,"]
)
def test_commas_change_nothing(kernels, terms):
    assert _fits(kernels, terms) == _fits(kernels, "rmsnorm tokens=2048 bf16 B200")


@pytest.mark.parametrize("bound", ["tokens>=2048", "rmsnorm tokens < 64", "latency<1ms"])
def test_a_comparison_is_not_taken_for_plain_words(kernels, bound):
    for ask in (kernels.best, kernels.query):
        with pytest.raises(kstore.InputError, match="cannot compare"):
            ask(bound)
    assert kernels.query("BM_sort<8>") == kernels.query("text:tokens>7") == []


def test_an_operation_named_for_another_dtype_comes_last():
    with kstore.Store.memory() as store:
        for name in ("nvfp4 gemm", "wide blockwise gemm"):
            store.record(name, 1, "ms", parameters={"dtype": "fp8"})
        assert [row.benchmark.split()[0] for row in store.best("gemm fp8")] == ["wide", "nvfp4"]


def test_a_suite_is_exact_when_all_its_cases_fit(kernels):
    assert _fits(kernels, "rmsnorm 4096 bf16 B200")["suite"] == ""


def test_a_word_that_is_only_mentioned_is_no_exact_fit(kernels):
    assert {row.match for row in kernels.best("softmax")} == {"near"}


def test_a_term_about_code_gives_the_best_such_run_with_its_true_rank(kernels):
    (row,) = kernels.best("rmsnorm triton")
    assert (row.name, row.match, row.rank, row.lead) == ("slower", "exact", 2, None)
    assert (row.license, row.install) == ("MIT OR Apache-2.0", ("pip: k 2",))
    assert row.url == f"https://github.com/example/kernels/tree/{_COMMIT}"


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("dtype:half", {"half"}),
        ("torch.float16", {"half"}),
        ("not:dtype:BF16", {"half"}),
        ("shape:64x4096", {"t64", "suite"}),
        ("[512,4096]", {"t512"}),
        ("TOKENS=64 width=4096", {"t64", "suite"}),
        ("tokens=4096", set()),
        ("width=2048", {"w2048"}),
        ("not:width=4096 not:width=1024", {"w2048", "w8192"}),
        ("arch:sm90", {"hopper"}),
        ("not:arch:blackwell", {"hopper"}),
        ("lang:Triton 2048", {"slower"}),
        ("license:mit", {"slower"}),
        ("license:apache", {"slower"}),
        ("license:gpl", set()),
        ("not:license:unknown", {"slower"}),
        ("revision:01234", {"slower"}),
        ("revision:cud", set()),
    ],
)
def test_query_knows_the_same_terms(kernels, terms, names):
    assert {row.name for row in kernels.query(terms)} == names


def test_a_project_a_revision_and_a_parameter_match_whole(store):
    named = make.manifest(
        "NamedWorkload", "sort", name="Sort/size=64", parameters={"T": "F32"}, better="lower"
    )
    for project, commit in (("codec", "20260102"), ("codec-x", "2026010202")):
        revision = make.manifest("SourceRevision", project, project=project, commit=commit)
        parts = {"implementation": revision, "workload": named}
        store.add(revision, named, make.run(project, **_digests(parts)))
    for term in ("project:Codec", "revision:20260102", "not:project:codec-x"):
        assert [row.name for row in store.query(term, "size=64", "t=float", "fp32")] == ["codec"]


@pytest.mark.parametrize(
    ("terms", "dropped"),
    [
        ("rmsnorm lang:cobol", [("lang:cobol",)]),
        ("rmsnorm H100 half", [("H100",), ("half",)]),
        ("rmsnorm heads=8 lang:cobol B200", [("heads=8", "lang:cobol")]),
    ],
)
def test_when_nothing_matches_it_says_which_term_to_drop(kernels, terms, dropped):
    for best in (False, True):
        words = terms if best else terms.replace("rmsnorm", "norm")
        assert [drop.terms for drop in kernels.terms_to_drop(words, best=best)] == dropped


def test_the_commands_print_the_fit_and_the_advice(cli, leaderboard):
    assert "exact" in cli("best", "rmsnorm", "4096", "bf16", "H100").stdout
    assert "Drop or change B200." in cli("best", "rmsnorm", "B200").stderr
    assert "Drop lang:c to find 1 exact fit." in cli("best", "rmsnorm", "lang:c").stderr
    assert "Drop fp8 to find" in cli("query", "op:rmsnorm", "fp8").stderr
    assert cli("best", "nothing", "--json").stdout.strip() == "[]"


def _export(*rows):
    return "\n".join(json.dumps({"table": table, "row": row}) for table, row in rows).encode()


def test_an_exports_artifacts_give_a_link_and_are_not_counted_as_sources(store):
    content, url = "sha256:" + "a" * 64, "https://example.org/data"
    kernel = _kernel("cuda", source={"contentDigest": content})
    kernel["metadata"]["sourceRefs"] = [{"url": url}]
    store.add(_measured("run", 8, by=kernel))
    row = {"contentDigest": content, "uri": f"{url}/kernel.cu", "license": "LicenseRef-Data"}
    added = store.add(_export(("artifacts", row), ("artifacts", {"contentDigest": 7, "uri": url})))
    assert (added.added, added.sources, store.status().sources) == (0, 0, 0)
    with kstore.Store.memory() as copy:
        copy.add(store.export("run"))
        shown = copy.show("run")
    assert (shown.url, shown.license) == (f"{url}/kernel.cu", None)
    assert shown.origin.copy_license == "LicenseRef-Data"


def test_add_and_show_say_that_an_export_retracts_a_run(cli, store, tmp_path):
    path = tmp_path / "export.jsonl"
    row = {"manifest": {"run": make.run()}, "retractedAt": "2026-02-01T00:00:00Z"}
    path.write_bytes(_export(("benchmark_runs", row)))
    for _ in range(2):
        assert "not ranked: its source retracted it" in cli("add", path).stdout
    assert store.show("run").rank is None
    assert "Retracted by its source. run." in cli("show", "run").stdout


def test_a_retracted_runs_citation_says_so(cli, leaderboard):
    root = kstore.PrivateKey.generate()
    leaderboard.trust_root(root.public)
    leaderboard.retract("rmsnorm-fused", reason="It read the answer.", key=root)
    assert cli("show", "rmsnorm-fused").stdout.splitlines()[-1].startswith("  Retracted. ")
    assert leaderboard.best("rmsnorm")[0].name != "rmsnorm-fused"
