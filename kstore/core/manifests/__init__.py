"""Reads manifests from users' files, streams and values, checks them, and adds them.

`adding` has the entry points. `sources` gathers what they are given, `pieces` cuts each file into
parts, and `checks` turns the parts into entries, which `storage` writes.
"""
