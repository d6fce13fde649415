"""Graph IR to a program of scalar terms, with every check that needs no data."""
