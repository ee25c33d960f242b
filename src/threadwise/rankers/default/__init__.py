"""The default ranker: candidate retrieval, point-in-time features and an MLP reranker."""
