"""Runs the whole CI job: it measures, compares with the mirror, reports, and publishes."""
