"""Sweeps over tokens, on tables laid out for them."""
