"""Markov chain Monte Carlo: steps under one driver."""
