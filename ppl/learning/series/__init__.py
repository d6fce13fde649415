"""Fitting state-space models."""
