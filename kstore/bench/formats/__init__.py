"""Reads benchmark tools' output into results. `tools/` has a module for each format."""
