"""Text to graph IR, and back."""
