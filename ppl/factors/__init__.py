"""The plated factor graph and its analyses."""
