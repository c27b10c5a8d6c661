"""Defines the values that the rest of kstore works with, and does no input or output.

`manifest` checks a manifest and gives its digest, by way of `schemas` and `canonical`. `envelope`
does the same for a signed statement. The other modules are shared vocabulary, such as kinds,
keys, units, times, query terms and errors.
"""
