"""Building blocks of programs: the predictor, demo retrieval, the guide protocol and the answer reranker."""
