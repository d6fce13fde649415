"""Collections of documents, and how one fills a topic model."""
