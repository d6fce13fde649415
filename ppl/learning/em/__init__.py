"""Maximum likelihood for any directed model: expected sufficient statistics, then closed forms or gradients."""
