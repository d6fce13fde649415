"""Topic models, from raw text to trends."""
