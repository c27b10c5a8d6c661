"""The SQLite index, which is a cache of the packs and can be built again at any time.

`schema` and `database` define and open it. `loader` adds new objects, with their `words` and their
`standing`. `upkeep` and `catching_up` follow what other processes wrote, and `audit` checks it.
`objects`, `runs`, `observations`, `statements` and `search` answer questions.
"""
