"""Measures two revisions in pairs on this machine, and finds the commit that moved a result."""
