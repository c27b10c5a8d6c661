"""Turns the output of benchmark tools into manifests and blobs.

A module in `formats/` reads one format into the intermediate form of `results.py`. Everything
after that is shared: units, provenance, manifests.
"""
