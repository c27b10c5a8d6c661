"""Serves a store as a mirror that takes pushes. `spec/transports.md` has the protocol."""
