"""Hidden chains inside a sampler: drawn whole, or summed out."""
