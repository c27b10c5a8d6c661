"""Follows benchmarks over revisions.

The entry points are `comparing`, `lasting`, `history` and `flat_rows`. All read one `table` of
series, which takes its revisions from `revisions`, their order from `lineage`, and its benchmarks
from `setups`.
`verdicts`, `departures` and `change_points` are statistics, and know nothing of a store.
"""
