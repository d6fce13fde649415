"""Results in files: whole, to be reopened, or as reports for other programs."""
