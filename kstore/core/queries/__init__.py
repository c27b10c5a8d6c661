"""Answers questions about what a store holds, such as `show`, `log`, `best` and `diff`."""
