"""Turns the results that `formats` reads into stored runs.

`storing.import_files` takes an import through its steps: `reading` completes the results, `origin`
finds what they are filed under, `batch` makes their manifests, and `storing` adds the new ones.
`recording` does the same for one measurement. `joining` (for `--like`) and `rerun_results` both use
`matching` to find the result that measures what a stored run did.
"""
