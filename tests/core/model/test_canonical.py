import json
import math
import random
import struct

import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

import kstore
from kstore import Store, canonical_json

_SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-(2**53) + 1, 2**53 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
    | st.sampled_from(["1.0,", "null", "1e+5", "e-7]", "\U0001f600", "\ufb33"])
)
_KEYS = st.text(max_size=3) | st.sampled_from(["\U0001f600", "\ufb33", "\uffff"])
_VALUES = st.recursive(_SCALARS, lambda inner: st.lists(inner) | st.dictionaries(_KEYS, inner))


def test_the_published_vectors_pass(shared_data):
    inputs = sorted((shared_data / "jcs" / "input").iterdir())
    assert len(inputs) == 6
    for path in inputs:
        assert Store.canon(path) == (shared_data / "jcs" / "output" / path.name).read_bytes()


@given(_VALUES)
@settings(max_examples=400, derandomize=True, deadline=None)
def test_any_value_agrees_with_the_rfc8785_package_and_is_a_fixed_point(value):
    canonical = canonical_json(value)
    assert canonical == rfc8785.dumps(value)
    assert Store.canon(canonical) == canonical


def test_doubles_of_every_magnitude_agree_and_are_fixed_points():
    chance = random.Random(1)
    doubles = [struct.unpack("d", chance.randbytes(8))[0] for _ in range(20_000)]
    doubles += [digit * 10.0**power for power in range(-30, 30) for digit in (1, 1.5, 123456789)]
    for double in filter(math.isfinite, doubles):
        canonical = canonical_json({"x": [double]})
        assert canonical == rfc8785.dumps({"x": [double]})
        assert Store.canon(canonical) == canonical
        assert float(json.loads(canonical)["x"][0]) == double


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("1e16", "10000000000000000"),
        ("9007199254740992", "9007199254740992"),
        ("1152921504606846976", "1152921504606847000"),
        ("1152921504606847000", "1152921504606847000"),
        ("-0.0", "0"),
        ("100.0", "100"),
        ("1e21", "1e+21"),
    ],
)
def test_numbers_are_doubles(text, canonical):
    assert Store.canon(text.encode()) == canonical.encode()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": 9007199254740993}', "a: a double cannot hold 9007199254740993"),
        ('{"a": 1e999}', "NaN and infinity"),
        ('{"a": NaN}', "NaN and infinity"),
        ('{"a": 1, "a": 2}', "duplicate key"),
        ('{"a": "\\ud800"}', "lone surrogate"),
        ("[" * 65 + "]" * 65, "64 levels"),
        ("[" * 100_000, "64 levels"),
    ],
    ids=lambda text: text[:20],
)
def test_what_json_cannot_hold_is_refused(text, cause):
    with pytest.raises(kstore.InvalidInputError, match=cause):
        Store.canon(text.encode())


@pytest.mark.parametrize("value", [{1: 2}, {"a": b"bytes"}, {"a": {1}}, [math.nan], ["\ud800"]])
def test_python_values_are_never_coerced(value):
    with pytest.raises(kstore.InvalidInputError):
        canonical_json(value)
