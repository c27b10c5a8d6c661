"""Defines the values: canonical JSON, digests, schemas, keys, statements, units and errors."""
