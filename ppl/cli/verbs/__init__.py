"""A module for each command: its `SUMMARY`, a function to `declare` its arguments, and one to `run` it."""
