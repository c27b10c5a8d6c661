"""A project's benchmarks over time: importing, comparing and measuring them, and the CI job."""
