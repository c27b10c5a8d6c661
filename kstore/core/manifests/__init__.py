"""Reads manifests from users' files, streams and values, checks them, and adds them."""
