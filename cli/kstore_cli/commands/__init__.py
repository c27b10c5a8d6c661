"""A module for each family of commands. A command parses, calls `Store`, and prints."""
