"""Keeps a store sound: verifies it, repairs it, and clears away what it does not need."""
