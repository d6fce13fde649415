"""Compiled loops of `ep`."""
