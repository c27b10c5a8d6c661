"""Finds the definition and the solution that a trace names."""

import glob
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kstore.importers.files import ResultFile
from kstore.importers.format import Description
from kstore.importers.formats.traces import kernel_manifests
from kstore.importers.nodes import Node
from kstore.importers.results import Note, Origin, Result
from kstore.model.errors import InputError
from kstore.model.manifest import manifest_digest

_LEVELS_UP = 5


class Document(NamedTuple):
    file: ResultFile
    node: Node


def is_definition(record: Node) -> bool:
    return record.has("name", "axes", "inputs", "outputs")


def is_solution(record: Node) -> bool:
    return record.has("name", "definition", "spec", "sources")


class TraceSet:
    """Looks among the files given, beside the trace, and in a data set's folders above it."""

    def __init__(self, given: Iterable[ResultFile]) -> None:
        self._definitions: dict[str, Document] = {}
        self._solutions: dict[tuple[str, str], Document] = {}
        self._searched: set[tuple[Path, str]] = set()
        for file in given:
            self._learn(file)

    def __call__(self, result: Result, origin: Origin, file: ResultFile) -> Description | Note:
        """Makes KernelIndex's own kinds for a trace, if its definition and its solution are at
        hand.
        """
        assert result.case is not None
        trace = result.case.record
        with file.naming_faults():
            definition, solution = self._definition(trace, file), self._solution(trace, file)
        if definition is None or solution is None:
            return Note(
                "without their definition and solution files, traces are known by name only; "
                "import those files with it"
            )
        with definition.file.naming_faults():
            operation = kernel_manifests.operation(definition.node)
            digest = manifest_digest(operation)
            workload = kernel_manifests.workload_case(trace, definition.node, digest)
        with solution.file.naming_faults():
            contender = kernel_manifests.implementation(
                solution.node, definition.node, digest, origin
            )
            source = kernel_manifests.solution_source(solution.node)
        reference = kernel_manifests.reference_source(definition.node)
        return Description(contender, workload, [operation], [source, reference])

    def _definition(self, trace: Node, file: ResultFile) -> Document | None:
        name = trace["definition"].text()
        self._search(file, "definitions", name, lambda: name in self._definitions)
        return self._definitions.get(name)

    def _solution(self, trace: Node, file: ResultFile) -> Document | None:
        key = (trace["definition"].text(), trace["solution"].text())
        self._search(file, "solutions", key[1], lambda: key in self._solutions)
        return self._solutions.get(key)

    def _search(self, file: ResultFile, kind: str, name: str, found: Callable[[], bool]) -> None:
        for folder, pattern in _places(file, kind, name):
            if found():
                return
            if (folder, pattern) not in self._searched:
                self._searched.add((folder, pattern))
                with suppress(OSError, ValueError):
                    for path in sorted(folder.glob(pattern)):
                        # A neighbour that is not valid JSON is not the file we are looking for.
                        with suppress(InputError):
                            self._learn(ResultFile.open(path))

    def _learn(self, file: ResultFile) -> None:
        with file.naming_faults():
            for node in file.records if file.is_json else ():
                if is_definition(node):
                    self._definitions.setdefault(node["name"].text(), Document(file, node))
                elif is_solution(node):
                    key = (node["definition"].text(), node["name"].text())
                    self._solutions.setdefault(key, Document(file, node))


def _places(file: ResultFile, kind: str, name: str) -> Iterator[tuple[Path, str]]:
    if file.path is None:
        return
    folders = file.path.absolute().parents
    yield folders[0], f"*{kind.removesuffix('s')}*.json"
    if "/" not in name:
        yield folders[0], f"{glob.escape(name)}.json"
        for folder in folders[:_LEVELS_UP]:
            yield folder / kind, f"**/{glob.escape(name)}.json"
