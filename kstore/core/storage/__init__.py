"""Keeps objects in packs, lists the packs in a head file, and indexes them.

Start at `repository`. A read gets a `snapshot`. A write gets a `transaction`, which takes the
`entries` that `checking` makes, and hands them to `pack_writer` and to the `index`. `folder` then
lists the new packs in the head file. `tail` is the quicker way for many small writes. `head` and
`packs` have the formats, and `files` all input and output.
"""
