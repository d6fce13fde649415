"""Sampling with Dirichlet and Beta nodes integrated out into tables of counts."""
