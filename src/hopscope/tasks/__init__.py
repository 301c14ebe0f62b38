"""Tasks: reading questions and predictions, answer extraction, normalization, metrics and the benchmarks."""
