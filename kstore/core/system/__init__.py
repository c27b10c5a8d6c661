"""Holds all that differs between operating systems: locks, syncing files, processes and git."""
