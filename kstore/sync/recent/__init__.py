"""Pulling only the newest revisions, by the summaries that a mirror keeps beside its packs."""
