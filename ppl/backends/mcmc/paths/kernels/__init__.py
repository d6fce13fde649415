"""The step that draws whole paths."""
