"""Fine-tune and distill models: the answerer, the triplets model and the question generator."""
