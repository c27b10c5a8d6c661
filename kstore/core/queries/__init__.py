"""Answers questions about what a store holds: names, rows, leaderboards and dossiers."""
