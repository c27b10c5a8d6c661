"""Follows benchmarks over revisions: their order, the series table, and comparisons."""
