"""`kstore serve`: a store as a mirror that takes pushes. `spec/sync.md` has the protocol."""
