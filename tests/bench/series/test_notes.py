"""A note is a value for programs, and a string for everyone who prints it."""

import pickle

import kstore
from kstore.bench.series.notes import NoteCode
from tests.support.importing import go


def test_a_note_has_a_code_and_fields_and_is_text_in_json(store):
    pattern = "{typo}" + "x" * 100
    comparison = store.compare(go(A=10), go(A=10), threshold=f"{pattern}=5%")
    words = f"the pattern '{pattern[:79]}…' matches no benchmark"
    assert kstore.as_json(comparison)["notes"] == [words]
    for (note,) in (comparison.notes, pickle.loads(pickle.dumps(comparison)).notes):
        assert (note.code, note.fields) == (NoteCode.UNUSED_PATTERN, {"pattern": pattern})
        assert note == words
