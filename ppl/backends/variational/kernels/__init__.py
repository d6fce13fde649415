"""Compiled loops of `variational`."""
