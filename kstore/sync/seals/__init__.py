"""A seal is a root's signature for all that a store holds."""
