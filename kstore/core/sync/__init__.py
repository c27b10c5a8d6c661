"""Copies objects between stores and mirrors.

Start at `pull.py` or `push.py`. Both reach a mirror through one of the `transports`, read it with
`mirror.py`, and remember what they saw in `state.py`.
"""
