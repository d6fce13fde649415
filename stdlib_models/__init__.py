"""Library models, each beside the data that it runs on."""
