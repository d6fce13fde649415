"""Each distribution, defined once as terms."""
