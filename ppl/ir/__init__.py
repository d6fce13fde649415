"""The graph IR that text parses to, and the scalar terms that it compiles to."""
