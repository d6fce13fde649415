"""Posteriors, their diagnostics and their tables."""
