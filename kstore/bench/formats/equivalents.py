"""Benchmarks that are one although their runs name them differently.

Stored runs never change, so where an import has since been corrected, the older name is mapped to
the newer one here. Two files of one tool can also name a benchmark in two ways.
"""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from kstore.bench.formats.home import with_tilde
from kstore.core.model.json_values import JsonObject
from kstore.core.model.revisions import ANCESTORS_LABEL, LISTED_DIGITS, UNSTATED_TOOL
from kstore.core.ranking.groups import KERNELBENCH, level_in, problem_of

OCCURRENCE = "occurrence"
"""The parameter that numbers the benchmarks of one name in one file, from the second on."""

UNKNOWN_LEVEL = "unknown level"
"""The suite of a KernelBench evaluation that does not say which level it is of."""

_SOL_PROTOCOL_OF_MEANS = "sha256:35b49bc7d41fe491c5243d305349abaff163841fc9f4ea1f71d9fb8a99225c9d"
_SOL_PROTOCOL = "sha256:ff040cceb45672c728aafd119ef121ede3b5dd8ce04fd97744bca38406cc1dc4"


class Stated(NamedTuple):
    """What the runs of one group say that they measured."""

    tool: str
    protocol: str | None
    migrated: bool
    name: str
    suite: str | None
    parameters: Mapping[str, str | float | bool]
    measure: str
    revisions: frozenset[Hashable] = frozenset()


def restated(groups: Sequence[Stated]) -> list[Stated]:
    """Restates the groups of one environment, in order, each in the terms that its equivalents
    share.
    """
    found = list(map(_corrected, groups))
    for step in (_without_aggregates, _with_parameters, _with_levels, _as_problems, _numbered):
        found = list(step(found))
    return list(_without_homes(found))


def renamed_projects(manifests: Iterable[JsonObject]) -> dict[str, str]:
    """Maps each project that was named after a whole remote, like `user@nas:repo`, to `repo`.

    A user may have chosen a name like `nas:repo`. So it is mapped only if `repo` has carried on
    its history, rather than being measured beside it.
    """
    commits: dict[str, set[str]] = {}
    ancestors: dict[str, set[str]] = {}
    for manifest in manifests:
        spec, labels = manifest["spec"], manifest["metadata"].get("labels", {})
        if manifest["kind"] == "SourceRevision" and "repository" not in spec:
            revision = spec.get("commit") or spec["version"]
            commits.setdefault(spec["project"], set()).add(revision[:LISTED_DIGITS])
            ancestors.setdefault(spec["project"], set()).update(
                labels.get(ANCESTORS_LABEL, "").split()
            )
    renamed = {}
    for old, own in commits.items():
        if remote := re.fullmatch(r"([\w.-]+@)?[\w.-]+:([^\s:/]+)", old):
            new = remote[2]
            shared = own & commits.get(new, set())
            is_carried_on = len(shared) <= 1 and (shared or own & ancestors.get(new, set()))
            if remote[1] or is_carried_on:
                renamed[old] = new
    return renamed


def without_bullet(name: str) -> str:
    """Removes the indent and the bullet that a script puts before a name."""
    return re.sub(r"^\s*(?:[-*•✓✔] +)?", "", name).strip()


def with_plain_project(title: str) -> str:
    """Spells vitest's project as `|unit|`. In colour, it has a space in place of each bar."""
    return re.sub(r"^ (\S.*?)  (?=\S)", r"|\1| ", title)


def without_arguments(title: str) -> str:
    """Cuts gungraun's `path id:arguments` to the path and the id, which identify a benchmark."""
    path, space, case = title.partition(" ")
    return path + space + case.partition(":")[0]


def _corrected(group: Stated) -> Stated:
    """Undoes misreadings that can be told from the group alone."""
    if not group.name.isascii():
        # Editors and file systems differ in how they encode an accent or a space.
        group = group._replace(name=unicodedata.normalize("NFC", group.name).replace("\xa0", " "))
    if group.protocol == _SOL_PROTOCOL_OF_MEANS:
        # SOL-ExecBench's median was once filed as a mean.
        measure = group.measure.replace(":mean:", ":median:")
        return group._replace(protocol=_SOL_PROTOCOL, measure=measure)
    if group.tool == UNSTATED_TOOL and group.parameters.get("status") in ("passed", "ok"):
        parameters = {key: value for key, value in group.parameters.items() if key != "status"}
        group = group._replace(parameters=parameters)
    if group.migrated and group.tool == "benchmarkjs":
        # The action keeps a line's indentation and bullet in the name.
        group = group._replace(name=without_bullet(group.name))
    if group.tool == "vitest":
        group = group._replace(name=with_plain_project(group.name))
    if group.tool == "gungraun":
        group = group._replace(name=without_arguments(group.name))
    if group.tool == "catch2" and "test_case" in group.parameters:
        # The steps of a scenario were once read from the console as part of its title.
        steps = r"(?<! /) (?=(?:Given|When|Then|And): )"
        case = re.sub(steps, " / ", str(group.parameters["test_case"]))
        group = group._replace(parameters={**group.parameters, "test_case": case})
    if group.measure.startswith("throughput:") and group.measure.endswith(":b_s"):
        return group._replace(measure=f"bandwidth:{group.measure.split(':')[1]}:bits_s")
    return group


def _without_aggregates(groups: list[Stated]) -> Iterator[Stated]:
    """A history's row for Google Benchmark's median was once a benchmark of its own."""
    names = {g.name for g in groups if g.migrated and g.tool == "google-benchmark"}
    for group in groups:
        stem = group.name.removesuffix("_median")
        is_aggregate = group.migrated and stem != group.name and f"{stem}_mean" in names
        yield group._replace(name=stem) if is_aggregate else group


def _with_parameters(groups: list[Stated]) -> Iterator[Stated]:
    """Custom rows once lost their parameters. They continue if only one set can be meant."""
    namesakes = _by_name(g for g in groups if g.tool == UNSTATED_TOOL and g.parameters)
    for group in groups:
        others = namesakes.get(group.name, []) if group.tool == UNSTATED_TOOL else []
        is_plain = others and not group.parameters and OCCURRENCE not in others[0].parameters
        if is_plain and all(
            other.parameters == others[0].parameters and other.revisions.isdisjoint(group.revisions)
            for other in others
        ):
            group = group._replace(parameters=others[0].parameters)
        yield group


def _with_levels(groups: list[Stated]) -> Iterator[Stated]:
    """Evaluations of all levels once shared a suite. They continue if only one can be meant."""
    evaluations = [g for g in groups if g.tool == KERNELBENCH and g.name.startswith("problem ")]
    suites = {g.suite for g in evaluations} - {"KernelBench"}
    meant = suites.pop() if len(suites) == 1 else None
    is_level = meant == UNKNOWN_LEVEL or level_in(meant or "")
    for group in groups:
        is_older = group.suite == "KernelBench" and group.name.startswith("problem ")
        yield group._replace(suite=meant) if is_older and is_level else group


def _as_problems(groups: list[Stated]) -> Iterator[Stated]:
    """An evaluation has only the number of a problem, so it takes the name from the baseline."""
    baselines: dict[Hashable, set[tuple[str, str | None]]] = {}
    problems = [problem_of(group.tool, group.name, group.suite) for group in groups]
    for group, problem in zip(groups, problems, strict=True):
        if problem and not group.name.startswith("problem "):
            baselines.setdefault(problem, set()).add((group.name, group.suite))
    for group, problem in zip(groups, problems, strict=True):
        named = baselines.get(problem, set())
        if len({name for name, _ in named}) == 1:
            name, suite = min(named, key=str)
            group = group._replace(name=name, suite=suite)
        yield group


def _numbered(groups: list[Stated]) -> Iterator[Stated]:
    """The first of several namesakes has no number, which must not read as any number."""
    numbered = {group.name for group in groups if OCCURRENCE in group.parameters}
    for group in groups:
        if group.name in numbered and OCCURRENCE not in group.parameters:
            group = group._replace(parameters={**group.parameters, OCCURRENCE: 1})
        yield group


def _without_homes(groups: list[Stated]) -> Iterator[Stated]:
    """A path in the home folder was once stored whole. It continues if only one can be meant."""
    short = _by_name(g for g in groups if "~" in g.name or "~" in str(g.parameters))
    earlier: dict[Hashable, set[Hashable]] = {}
    successors: dict[int, Stated] = {}
    for at, group in enumerate(groups if short else ()):
        parameters = {
            key: with_tilde(value) if isinstance(value, str) else value
            for key, value in group.parameters.items()
        }
        successor = group._replace(name=with_tilde(group.name), parameters=parameters)
        later = [g for g in short.get(successor.name, []) if g.parameters == parameters]
        # One that was measured beside the path with `~` is a rival in another user's folder.
        if later and all(g.revisions.isdisjoint(group.revisions) for g in later):
            successors[at] = successor
            earlier.setdefault(_spelling(successor), set()).add(_spelling(group))
    for at, group in enumerate(groups):
        is_sole = at in successors and len(earlier[_spelling(successors[at])]) == 1
        yield successors[at] if is_sole else group


def _spelling(group: Stated) -> Hashable:
    return group.name, frozenset(group.parameters.items())


def _by_name(groups: Iterable[Stated]) -> dict[str, list[Stated]]:
    found: dict[str, list[Stated]] = {}
    for group in groups:
        found.setdefault(group.name, []).append(group)
    return found
