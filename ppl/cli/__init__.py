"""The `ppl` command."""
