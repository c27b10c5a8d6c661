from datetime import timedelta

import pytest

from kstore import InputError
from kstore.core.model.times import parse_duration


@pytest.mark.parametrize(
    "given", ["90", "90s", "1.5m", "1.5min", "1m 30s", "0.025h", "90000ms", 90, timedelta(0, 90)]
)
def test_a_length_of_time_may_be_spelled_in_many_ways(given):
    assert parse_duration(given) == 90


def test_days_weeks_and_years_add_up():
    assert parse_duration("1y2w3d", needs_unit=True) == (365 + 14 + 3) * 86_400


@pytest.mark.parametrize("given", ["", "soon", "0s", "-1d", "1h30", "1mo", "nan", 0, timedelta(-1)])
def test_what_is_no_time_ahead_is_refused(given):
    with pytest.raises(InputError, match="not a length of time"):
        parse_duration(given)


def test_a_bare_number_is_refused_where_it_could_mean_days():
    with pytest.raises(InputError, match="not a length of time"):
        parse_duration("30", needs_unit=True)
