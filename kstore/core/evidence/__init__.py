"""Signs statements, and follows them to a root: trust, corrections and reruns."""
