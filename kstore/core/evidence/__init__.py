"""Signs statements, and follows them to a root.

Three modules decide, and do no input or output: `authority` says whose statements count, `levels`
gives each run its evidence level, and `policy` holds the rules that a root may set. Signatures
are checked in `kstore.core.model.envelope`. The other modules are the commands: `signing`,
`reruns`, `trust` and `corrections` write statements, and `run_verification` checks a run again.
"""
