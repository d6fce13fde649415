"""Learning the graph of a network from a table of cases."""
