"""Files, frames and dicts to the flat arrays and domains of a program."""
