"""The SQLite index is a cache of the packs that can be rebuilt at any time."""
