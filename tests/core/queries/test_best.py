"""`best`, the terms about sizes and code, and where a kernel comes from."""

import json
import re

import pytest

import kstore
from kstore import manifest_digest
from kstore.core.model.spellings import OPERATIONS
from kstore_cli.listing import Listing
from tests.support import manifests as make
from tests.support.serving import serving_run, serving_workload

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
    rows = kernels.best("rmsnorm", "tokens=2048", "width=4096", "bf16", "B200", near=True)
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


def test_near_fits_are_left_out_while_one_is_exact(kernels):
    assert _fits(kernels, "rmsnorm tokens=2048 width=4096 bf16 B200") == {"t2048": ""}


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("tokens>=8192", {"t8192"}),
        ("rmsnorm TOKENS > 2,048", {"t8192"}),
        ("tokens<512 width<=4096 bf16", {"t64", "suite", "w1024", "w2048"}),
        ("op:norm not:tokens>16 width>2048", {"w8192"}),
        ("gpu:H100 tokens>=2048", {"hopper"}),
        ("heads>0", set()),
        ("latency>1.2us", {"slower"}),
        ("BM_sort<8>", set()),
        ("text:tokens>7", set()),
    ],
)
def test_a_bound_selects_a_range_of_an_axis(kernels, terms, names):
    assert {row.name for row in kernels.query(terms.replace("rmsnorm", "norm"))} == names
    assert kernels.count(terms.replace("rmsnorm", "norm")) == len(names)


def test_a_suite_that_is_partly_in_range_is_only_near(kernels):
    assert _fits(kernels, "rmsnorm tokens>=2048 bf16 B200") == {"t2048": "", "t8192": ""}
    near = kernels.best("rmsnorm tokens>=2048 bf16 B200", near=True)
    assert {row.name: row.differences for row in near}["suite"] == (
        "a suite of 2 cases, of which 1 fits",
    )
    assert kernels.best("rmsnorm tokens>8192") == []


@pytest.mark.parametrize("bound", ["tokens!=64", "tokens>=4k", "tokens<1,5", "tokens>64x64"])
def test_a_bound_that_cannot_be_read_is_not_taken_for_plain_words(kernels, bound):
    for ask in (kernels.best, kernels.query):
        with pytest.raises(kstore.InputError, match="cannot compare"):
            ask("rmsnorm", bound)


def test_the_leader_within_a_bound_is_the_one_that_rank_names(store, cli):
    def served(name, throughput, ttft):
        metrics = {"output_tps:mean": (throughput, "tokens_s"), "ttft_ms:p99": (ttft, "ms")}
        return serving_run(name, metrics)

    store.add(served("hasty", 900, 800), served("fair", 700, 450), served("calm", 300, 90))
    assert [row.name for row in store.best("H100")] == ["hasty"]
    for bound in ("ttft_ms:p99<=500", "ttft_ms <= 0.5s"):
        assert store.rank("hasty", where=bound)[0].name == "fair"
        assert [row["name"] for row in cli.json("best", "H100", "--where", bound)] == ["fair"]
        assert store.best("H100", bound) == store.best("H100", where=bound)
        assert {row.name for row in store.query(bound)} == {"fair", "calm"}
    assert "Drop ttft_ms<9 to find" in cli("best", "H100", "--where", "ttft_ms<9").stderr
    assert "is not a bound" in cli("best", "H100", "--where", "fast", code=2).stderr


def _runner_of(store):
    root, runner = kstore.PrivateKey.generate(), kstore.PrivateKey.generate()
    store.trust_root(root.public)
    store.trust_grant(runner.public, operator="lab", key=root)
    return runner


def test_a_bound_is_met_by_what_runners_measured_and_not_by_the_claim(store):
    claim, rerun = (
        serving_run(name, {"output_tps:mean": (700, "tokens_s"), "ttft_ms:p99": (wait, "ms")})
        for name, wait in (("claim", 495), ("rerun", 505))
    )
    store.add(claim)
    assert len(store.best("H100 ttft_ms<=500")) == 1
    store.rerun("claim", result=rerun, key=_runner_of(store))
    assert store.best("H100 ttft_ms<=500") == []
    assert [row.name for row in store.best("H100 ttft_ms<=510")] == ["claim"]


def test_a_record_is_new_when_runners_first_measure_it(store):
    store.add(make.setup(), make.run("old", 2000, day=1), make.run("claim", 1000, day=2))
    store.rerun("claim", result=make.run("rerun", 1010, day=20), key=_runner_of(store))
    (record,) = store.log("since:2026-01-15", records=True)
    assert (record.name, record.measured, record.previous) == ("claim", 1010, 2000)


def test_a_measured_record_has_not_beaten_a_faster_claim(store):
    runner = _runner_of(store)
    store.add(make.setup(), make.run("first", 2000), make.run("boast", 10, day=3))
    store.add(make.run("second", 1000, day=4))
    for day, name, value in ((2, "first", 2000), (5, "second", 1000)):
        store.rerun(name, result=make.run("rerun", value, day=day), key=runner)
    found = [(row.name, row.previous) for row in store.log(records=True)]
    assert found == [("second", 2000), ("boast", 2000), ("first", None)]


@pytest.mark.parametrize("is_on_disk", [True, False])
def test_what_best_remembers_ends_when_anyone_changes_the_store(store, is_on_disk):
    with kstore.Store.open(store.path) if is_on_disk else kstore.Store.memory() as reader:
        writer = store if is_on_disk else reader

        def leaders():
            first = reader.best("status:passed")
            first[0].axes.clear()
            return [(row.name, row.gpu, bool(row.axes)) for row in reader.best("status:passed")]

        operation, parts = _measured("first", 64)
        writer.add(operation, parts["run"], parts["workload"])
        assert leaders() == [("first", None, True)]
        writer.add(parts)
        assert leaders() == [("first", "NVIDIA B200", True)]
        writer.add(_measured("second", 64, nanoseconds=500))
        assert leaders() == [("second", "NVIDIA B200", True)]


def test_a_limit_that_the_workload_enforces_meets_a_bound(store):
    for name, most in (("strict", 450), ("lax", 2000)):
        workload = serving_workload(("ttft_ms:p99", "<=", most, "ms"))
        store.add(workload, serving_run(name, {"output_tps:mean": (most, "tokens_s")}, workload))
    assert [row.name for row in store.best("H100 ttft_ms:p99<=500")] == ["strict"]


@pytest.mark.parametrize("row", [row for row in OPERATIONS if " " in row[-1]], ids=lambda r: r[0])
def test_an_abbreviation_and_its_words_find_each_other(row):
    names = [f"{row[0]}_prefill", f"{row[-1]} prefill"]
    with kstore.Store.memory() as store:
        for benchmark in (*names, f"{row[0]}_decode", "softmax_prefill"):
            store.record(benchmark, 1, "ms")
        for asked in (row[0], row[-1], row[-1].replace(" ", "-", 1)):
            assert {found.benchmark for found in store.best(*asked.split(), "prefill")} == {*names}


def test_over_an_axis_gives_each_sizes_leader_and_where_it_changes(store, cli):
    for tokens, triton in ((8192, 500), (64, 2000), (2048, 900), (512, 1500)):
        store.add(_measured(f"c{tokens}", tokens, nanoseconds=1000))
        store.add(_measured(f"t{tokens}", tokens, by=_TRITON, nanoseconds=triton))
    store.add(_measured("suite", [64, 2048]), _measured("hopper", 512, gpu="NVIDIA H100"))
    rows = cli.json("best", "rmsnorm", "--over", "tokens")
    assert [row["size"] for row in rows] == [64, 512, 512, 2048, 8192]
    assert [(row["name"], row["takesOver"]) for row in rows if row["sweep"] == 1] == [
        *(("c64", False), ("c512", False), ("t2048", True), ("t8192", False))
    ]
    shown = cli("best", "rmsnorm", "--over", "tokens").stdout
    assert "The leader changes at tokens=2048." in shown
    assert [line.count("█") for line in shown.splitlines() if "█" in line] == [16, 16, 14, 8, 16]
    assert "their axes are width, tokens" in cli("best", "rmsnorm", "--over", "m", code=2).stderr


def test_a_sweep_holds_the_other_axes_still_and_may_follow_a_constant_one(kernels, store):
    widths = kernels.best("rmsnorm tokens=16", over="width")
    assert [(row.size, row.sweep) for row in widths] == [(1024, 1), (2048, 1), (8192, 1)]
    for m, n in ((1, 8), (2, 8), (1, 9), (2, 9)):
        store.record("gemm", 1, "ms", parameters={"m": m, "n": n})
    assert len({(row.sweep, row.axes["n"]) for row in store.best("gemm", over="m")}) == 2
    assert len({row.sweep for row in store.best("gemm", over="m")}) == 2


def test_a_long_answer_says_how_many_more_there_are_and_how_to_narrow(store, cli):
    for m in range(25):
        store.record("gemm", 1, "ms", parameters={"m": m, "n": 7, "dtype": "fp8" if m else "fp16"})
    shown = cli("best", "gemm")
    assert shown.stdout.count("exact") == 20
    assert "5 more rows. Add a term such as dtype:fp16" in shown.stderr
    assert len(cli.json("best", "gemm")) == 25
    first = store.best("gemm", limit=1)
    assert first.total == 25
    assert all(0 < store.best("gemm", term).total < 25 for term in first.narrow_by)


def test_a_term_that_is_offered_can_be_pasted_into_a_shell(store, cli):
    for tokens in range(1, 5):
        store.add(_measured(f"k{tokens}", tokens, gpu=f"NVIDIA {'H100' if tokens % 2 else 'B200'}"))
    assert re.search(r"""['"]gpu:NVIDIA \w+['"]""", cli("best", "rmsnorm", "-n", "1").stderr)


def test_a_query_that_fills_a_terminal_says_how_many_runs_match(store, cli, monkeypatch):
    store.add(make.runs(130))
    monkeypatch.setattr(Listing, "_stops_early", True)
    assert "the first 100 of 130. Further terms" in cli("query", "status:passed").stderr


def test_the_log_takes_terms_and_a_record_has_the_value_that_it_beat(leaderboard, cli):
    records = cli.json("log", "--records", "since:2026-05-11", "op:rmsnorm")
    assert [row["name"] for row in records] == ["rmsnorm-fused", "rmsnorm-cuda"]
    every = leaderboard.log("rmsnorm-eager", records=True)
    assert [row.previous for row in every] == [*(row.value for row in every[1:]), None]
    assert [row["previous"] for row in records] == [row.previous for row in every[:2]]
    assert "18.3 µs" in cli("log", "--records", "since:2026-06-01").stdout
    assert [r.name for r in leaderboard.log("rmsnorm-eager", "status:failed")] == [
        "rmsnorm-overflow"
    ]
    assert leaderboard.log("H100") == leaderboard.query("H100") != []
    assert "no group or run matches" in cli("log", "rmsnorm-typo", code=2).stderr


@pytest.mark.slow
def test_the_catalog_gives_one_right_answer_to_its_users_questions(catalog, shared_data):
    catalog.add(shared_data / "catalog" / "serving.jsonl.zst")
    assert [row.match for row in catalog.best("llama-3.1-8b H100")] == ["exact"] * 2
    assert catalog.best("llama-3.1-8b H100", near=True).total > 300
    within = catalog.best("llama2-70b", "ttft_ms:p99<=500")
    assert {row.title.rpartition(" ")[2] for row in within} == {"Interactive"}
    in_range = {row.group for row in catalog.query("op:gemm", "m>=1024")}
    assert in_range > {row.group for row in catalog.query("op:gemm", "m=1024")} != set()
    assert in_range.isdisjoint(row.group for row in catalog.best("gemm m=128"))
    assert catalog.best("grouped query attention prefill") == catalog.best("gqa prefill") != []
    sizes = [row.axes["m"] for row in catalog.best("gemm n=4096 k=4096", over="m")]
    assert sizes == sorted(sizes) != []
    assert any(row.previous for row in catalog.log("since:2026-06-01", "op:gemm", records=True))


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
