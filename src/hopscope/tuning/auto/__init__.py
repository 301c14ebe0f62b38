"""Implement the `auto` optimizer: a staged successive-halving search, an answer reranker, and a validation test."""
