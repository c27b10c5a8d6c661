"""`compare` and `history` tell a random history in the same way, and rightly."""

import pytest

from tests.bench.series.random_histories import NAMES, random_history
from tests.support.effort import EFFORT


@pytest.mark.parametrize("seed", range(4 * EFFORT))
def test_compare_and_history_agree(store, project, tmp_path, monkeypatch, seed):
    expected = random_history(store, project, seed)
    monkeypatch.chdir(tmp_path if seed % 2 else project.folder)
    told = {s.benchmark[:10]: [(p.revision, p.value) for p in s.points] for s in store.history()}
    assert len(store.history()) == len(NAMES)
    assert told == {
        name: [(commit, expected.values[commit][name]) for commit in expected.main]
        for name in NAMES
    }
    for head, base in expected.bases.items():
        comparison = store.compare(head)
        assert comparison.base.id == base
        assert sorted((row.benchmark[:10], row.base, row.head) for row in comparison.rows) == [
            (name, expected.values[base][name], expected.values[head][name]) for name in NAMES
        ]
