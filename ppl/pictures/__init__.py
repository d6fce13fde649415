"""Diagrams of models, through Graphviz, and charts of posteriors, through matplotlib."""
