"""Compiled diagnostics."""
