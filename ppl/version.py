"""The release, which saved results and checkpoints record."""

__version__ = "0.3.0"
