"""Counting, scoring and the search over orders."""
