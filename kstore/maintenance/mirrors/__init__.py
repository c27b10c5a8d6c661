"""Verifies, repairs and tidies a mirror from afar, over any transport."""
