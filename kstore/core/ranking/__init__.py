"""Sorts runs into comparison groups, and ranks them."""
