"""Parameters and structure, estimated from data."""
