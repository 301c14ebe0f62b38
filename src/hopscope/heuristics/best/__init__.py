"""The `best` program, which decomposes a question into simpler ones when the model has low confidence."""
