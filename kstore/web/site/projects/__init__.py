"""Turns the series table into the data files that a project's pages draw.

A project's index lists its revisions, and names its other files: the series, their changes, the
values in chunks of revisions, and the verdicts of each pair. Each is named by its content, so a
new revision leaves the older files as they are.
"""
