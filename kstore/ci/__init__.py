"""The whole CI job: measure, compare with the mirror, report, and publish."""
