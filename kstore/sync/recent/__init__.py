"""A pull can take only the newest revisions, by the summaries beside a mirror's packs."""
