"""Reads the files of benchmark tools into results, and knows nothing of a store.

To add a format, read `format.py` (what to define), `results.py` (what to yield) and `files.py`
(what you are given). Then write a module in `tools/`, and list it in `tools/__init__.py`.
"""
