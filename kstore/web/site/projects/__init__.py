"""Turns the series into the data files that a project's pages draw.

`histories` decides whether an earlier build can be continued, and has `project` make each project
from its `revisions`, `series` and `verdicts`. `index` defines the data, and `published` its files.
"""
