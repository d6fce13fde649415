"""A call of a model, from its arguments to its result."""
