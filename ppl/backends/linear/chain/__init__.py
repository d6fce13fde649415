"""Kalman filtering and smoothing, where jointly Gaussian unknowns form a chain."""
