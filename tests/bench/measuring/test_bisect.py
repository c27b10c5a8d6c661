import math
import random
from pathlib import Path

import pytest

import kstore
from kstore.bench.formats.results import Origin, Result
from kstore.bench.measuring.culprits import Bracket, CulpritSearch
from kstore.bench.measuring.rounds import Criteria, PairedRounds
from kstore.bench.series.subjects import SubjectSettings
from kstore.bench.settings import Settings
from tests.bench.measuring.support import BENCH, Project

_BUILD = 'git rev-parse HEAD >> "$BENCH_LOG.built"; test ! -e broken'


def _history(project, costs, broken=()):
    """A commit for each cost of the benchmark A."""
    commits = []
    for number, cost in enumerate(costs):
        Path("broken").touch() if number in broken else Path("broken").unlink(missing_ok=True)
        commits.append(project.commit({"costs": f"A {cost}\nB 200\n"}, f"Change {number}"))
    return commits


def _built(project):
    return Path(f"{project.log}.built").read_text().split()


@pytest.fixture
def bisect(store):
    def run(good, bad, **options):
        usual = {"command": BENCH, "build": _BUILD, "rounds": 3, "benchmark": "BenchmarkA"}
        return store.bisect(good, bad, **usual | options)

    return run


def test_it_finds_the_culprit_among_16_commits_one_of_them_broken(project, cli):
    commits = _history(project, [100] * 11 + [130] * 5, broken=[7])
    before = project.everything()
    arguments = (commits[0], "main", "--benchmark", "*A", "--build", _BUILD, "--rounds", 3)
    found = cli("bisect", *arguments, "--json", "--", *BENCH).json
    assert (found["culprits"], found["subjects"]) == ([commits[11]], ["Change 11"])
    assert [skipped["commit"] for skipped in found["skipped"]] == [commits[7]]
    confirmation = found["confirmation"]
    assert (confirmation["base"]["id"], confirmation["rows"][0]["ratio"]) == (commits[10], 1.3)
    assert len(_built(project)) == len(set(_built(project))) <= 8
    assert project.everything() == before


def test_a_broken_parent_cannot_be_told_from_the_culprit(project, cli):
    commits = _history(project, [100, 100, 100, 130, 130], broken=[2])
    printed = cli(
        "bisect", commits[0], "main", "--build", _BUILD, "--rounds", 3, "--", *BENCH
    ).stdout
    assert "2 commits that could not be told apart" in printed
    assert [commit in printed for commit in commits] == [False, False, True, True, False]
    assert f"Skipped {commits[2][:7]}" in printed


def test_a_commit_without_the_benchmark_is_skipped(project, bisect):
    commits = _history(project, [100, 100])
    lacking = project.commit({"costs": "B 200\n"})
    commits += _history(project, [100, 50])
    found = bisect(commits[0], "main")
    assert (found.culprits, found.skipped[0].commit) == ((commits[-1],), lacking)


def test_a_commit_whose_submodule_cannot_be_had_is_skipped(project, bisect, tmp_path):
    project.git("submodule", "add", "-q", Project.create(tmp_path / "lib", None).top, "lib")
    good = project.commit({})
    project.git("update-index", "--cacheinfo", f"160000,{'1' * 40},lib")
    project.git("commit", "-qm", "Use a commit that was never pushed")
    commits = _history(project, [100, 130])
    found = bisect(good, "main")
    assert found.culprits == (commits[1],)
    assert "cannot be checked out" in found.skipped[0].reason


def test_where_the_ends_do_not_differ_nothing_is_blamed(project, cli):
    commits = _history(project, [100, 130, 100])
    outcome = cli("bisect", commits[0], "main", "--rounds", 3, "--json", "--", *BENCH, code=1)
    assert outcome.json["culprits"] == []


def test_the_ends_must_build_and_be_in_order(project, bisect):
    commits = _history(project, [100, 130], broken=[1])
    with pytest.raises(kstore.SideError, match=f"{commits[1][:7]} failed to build"):
        bisect(*commits)
    with pytest.raises(kstore.InputError, match="give the older commit first"):
        bisect(*commits[::-1])


def test_it_follows_a_merge_into_its_branch(project, bisect):
    good = project.git("rev-parse", "HEAD")
    project.git("checkout", "-qb", "feature")
    branch = _history(project, [100, 130, 130])
    project.git("checkout", "-q", "main")
    later = project.commit({"other": "1"})
    project.git("merge", "-q", "--no-edit", "feature")
    project.commit({"other": "2"})
    assert bisect(good, "main").culprits == bisect(later, "main").culprits == (branch[1],)


def test_a_merge_of_harmless_branches_is_itself_the_culprit(project, bisect):
    good = project.git("rev-parse", "HEAD")
    project.git("checkout", "-qb", "feature")
    project.commit({"one": ""})
    project.git("checkout", "-q", "main")
    project.git("merge", "-q", "--no-ff", "--no-commit", "feature")
    merge = project.commit({"costs": "A 130\n"})
    assert bisect(good, "main").culprits == (merge,)


@pytest.mark.parametrize(("stored_step", "is_right"), [(5, True), (2, False)])
def test_stored_results_narrow_the_range_but_are_checked(
    project, store, bisect, stored_step, is_right
):
    commits = _history(project, [100] * 5 + [130] * 3)
    for number, commit in enumerate(commits):
        value = 2600 if number >= stored_step else 2000
        store.import_results(
            f"BenchmarkA 1 {value} ns/op\n".encode(), revision=commit, checkout="."
        )
    found = bisect(commits[0], "main")
    assert found.culprits == (commits[5],)
    assert (_built(project) == [commits[n] for n in (0, 7, 4, 5)]) == is_right
    assert any("stored results" in note for note in found.notes) != is_right
    assert store.show(found.confirmation.rows[0].head_run).value == 1.3


def test_it_says_when_other_commits_moved_the_benchmark_too(project, bisect):
    commits = _history(project, [100, 125, 125, 170])
    found = bisect(commits[0], "main")
    assert found.culprits == (commits[3],)
    assert "other commits moved the benchmark too" in found.notes[0]


def test_it_measures_more_where_a_step_is_unclear(project, bisect):
    noise = '$(( $(wc -l < "$BENCH_LOG") * 7919 % 47 ))'
    commits = _history(project, [100, 160])
    command = f'sh bench.sh | {{ read n c v u; echo "$n 1 $((v + {noise})) $u"; }}'
    found = bisect(*commits, command=command)
    assert found.culprits == (commits[1],)
    assert found.confirmation.rows[0].rounds > 3


def test_ctrl_c_reports_the_commits_that_are_still_suspected(project):
    commits = _history(project, [100] * 7 + [130] * 2)

    def press_ctrl_c(task, done, total):
        if task == f"Building commit {commits[6][:7]}":
            raise KeyboardInterrupt

    with kstore.Store.memory(progress=press_ctrl_c) as store:
        with pytest.raises(kstore.BisectInterrupted) as interrupted:
            store.bisect(commits[0], "main", command=BENCH, rounds=3)
        found = interrupted.value.bisection
    assert (found.culprits, found.confirmed) == (tuple(commits[5:]), False)


class _NoisyHistory:
    """Commits that are numbers, whose pairs go through the code that judges real ones."""

    def __init__(self, costs, deviation, rng):
        self.costs, self.deviation, self.rng = costs, deviation, rng

    def measure(self, base, head, threshold, needed_later=()):
        def results(commit):
            value = self.costs[commit] * math.exp(self.rng.gauss(0, self.deviation))
            return [Result("A", Origin("test"), value, "ns", better="lower")]

        rounds = PairedRounds(Criteria(SubjectSettings(Settings(), threshold, None)))
        rounds.run(lambda head_first: (results(base), results(head)), 80, self.rng)
        return rounds.judged()[0].row

    def path(self, ancestor, commit):
        return list(range(ancestor, commit + 1))

    def merged(self, parent, commit):
        return []

    def search(self):
        last = len(self.costs) - 1
        return CulpritSearch(self, Bracket(0, last, self.measure(0, last, 0.05))).run({})[:2]


def test_noise_as_large_as_the_change_rarely_widens_the_answer_and_never_shifts_it():
    rng, exact = random.Random(1), 0
    for culprit in [*range(1, 16)] * 4:
        good, bad = _NoisyHistory([1] * culprit + [1.15] * (16 - culprit), 0.1, rng).search()
        assert good < culprit <= bad
        exact += bad - good == 1
    assert exact >= 57


def test_a_gradual_change_is_blamed_on_a_span_that_shows_it():
    good, bad = _NoisyHistory([1.02**n for n in range(16)], 0, random.Random(1)).search()
    assert 3 <= bad - good <= 5
