"""Copies objects between stores and mirrors."""
