"""Packs, the head and the index."""
