"""The conditional tables of networks, from counts."""
