"""Reads llama.cpp's llama-bench: its Markdown table, JSON, JSON Lines and CSV."""

import re
from collections.abc import Iterable, Iterator

from kstore.bench.formats import csv_files
from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import NUMBER, Format, lazy_pattern
from kstore.bench.formats.nodes import Node
from kstore.bench.formats.results import Finding, Machine, Origin, Parameters, Result
from kstore.core.model.conversions import parse_number, token_of

_TOOL = "llama-bench"
_FIELDS = ("model_type", "n_prompt", "n_gen", "avg_ts")
_NOT_SETTINGS = lazy_pattern(
    r"(build|model|avg|stddev|samples)_.*|[cg]pu_info|test_time|n_(prompt|gen|depth)"
    r"|model|size|params|test|t/s"
)
# A setting at its default stays out of a benchmark's identity, so a new one starts no new series.
_DEFAULTS: dict[str, tuple[object, ...]] = {
    "n_batch": (2048,),
    "n_ubatch": (512,),
    "poll": (50,),
    "type_k": ("f16",),
    "type_v": ("f16",),
    "split_mode": ("layer",),
    "use_mmap": (1,),
    "mmap": (1,),
    "repack": (1,),
    "cpu_mask": ("0x0",),
    "flash_attn": (0,),
    "fa": (0,),
    "tensor_buft_overrides": ("none", ""),
    "ot": ("none", ""),
    "n_gpu_layers": (),
    "ngl": (),
}
# `none` is a choice: with `devices`, it keeps the model off the GPU.
_UNSET = (0, "", "auto")
_RATE = lazy_pattern(rf"({NUMBER}) +[^\s0-9]{{1,4}} +({NUMBER})")
_ERROR = lazy_pattern(r"\berror: failed to (?:load model|create context|run)")


def _recognises(file: ResultFile) -> bool:
    return any(record.has(*_FIELDS) for record in file.records[:1])


def _is_csv(file: ResultFile) -> bool:
    return file.mentions("avg_ts", "AVG_TS") and csv_files.has_columns(file, _FIELDS)


def _is_table(file: ResultFile) -> bool:
    return file.mentions("t/s") and any(_is_header(_cells(line)) for line in file.lines)


def _read(file: ResultFile) -> Iterator[Finding]:
    return map(_record, file.records)


def _read_csv(file: ResultFile) -> Iterator[Finding]:
    for row in csv_files.records(file, _FIELDS):
        yield _record(Node({key.lower(): cell.value for key, cell in row.members()}, (), row.line))


def _read_table(file: ResultFile) -> Iterator[Finding]:
    header: list[str] = []
    for number, line in enumerate(file.lines, 1):
        cells = _cells(line)
        if _is_header(cells):
            header = cells
        elif _ERROR.search(line):
            yield file.incomplete(number, line)
        elif header and any(cell.strip("-:") for cell in cells):
            row = dict(zip(header, cells, strict=False))
            rate = _RATE.fullmatch(row["t/s"]) if len(cells) == len(header) else None
            if rate is None:
                yield file.unreadable(number, line)
                continue
            # Older versions print `pp 512`.
            test = re.sub(r"\b(pp|tg) ", r"\1", row["test"])
            yield Result(
                f"{row['model']} {test}",
                Origin(_TOOL),
                float(rate[1]),
                "tokens/s",
                statistic="mean",
                parameters=_settings(row.items()),
                spread={"std": float(rate[2]) or None},
                line=number,
            )
        elif line.startswith("build: "):
            header = []


def _cells(line: str) -> list[str]:
    """Splits a row of the table, after any log output that precedes it on its line."""
    return [cell.strip() for cell in line.split("|")[1:-1]]


def _is_header(cells: list[str]) -> bool:
    return {"model", "test", "t/s"} <= set(cells)


def _record(record: Node) -> Result:
    tokens = {"pp": record["n_prompt"].integer(), "tg": record["n_gen"].integer()}
    test = "+".join(f"{kind}{count}" for kind, count in tokens.items() if count)
    depth = f" @ d{depth_tokens}" if (depth_tokens := record["n_depth"].count()) else ""
    # Models of one type can differ, and the folder of a model's file differs between hosts.
    model_file = re.split(r"[/\\]", record["model_filename"].optional_text() or "")[-1]
    settings = [(key, node.value) for key, node in record.members()]
    hardware = (record["gpu_info"] or record["cpu_info"]).optional_text()
    return Result(
        f"{record['model_type'].text()} {test}{depth}",
        Origin(
            _TOOL,
            Machine(product=hardware),
            observed_at=record["test_time"].moment(),
            labels={"tool_version": record["build_commit"].optional_text()},
        ),
        record["avg_ts"].number(),
        "tokens/s",
        statistic="mean",
        parameters=_settings([*settings, ("file", model_file)]),
        samples=record["samples_ts"].optional_numbers(),
        spread={"std": record["stddev_ts"].optional_number() or None},
    )


def _settings(fields: Iterable[tuple[str, object]]) -> Parameters:
    settings: dict[str, str | float] = {}
    for key, given in fields:
        # The CSV has `1` where the JSON has `true`, and numbers as text.
        text = str(int(given) if isinstance(given, bool) else given)
        value = text if (number := parse_number(text)) is None else number
        if not _NOT_SETTINGS.fullmatch(key) and value not in _DEFAULTS.get(key, _UNSET):
            is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
            settings[token_of(key)] = int(value) if is_whole else value
    return settings


FORMATS = (
    Format("llama-bench", _recognises, _read),
    Format("llama-bench-csv", _is_csv, _read_csv, syntax="text"),
    Format("llama-bench-md", _is_table, _read_table, syntax="log"),
)
