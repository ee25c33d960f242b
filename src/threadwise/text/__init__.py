"""HTML to plain text, tokenization, and sentence embeddings."""
