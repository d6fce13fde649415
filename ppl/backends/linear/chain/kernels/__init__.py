"""The compiled passes along a Gaussian chain."""
