"""The commands that evaluate, score, analyze, compare and sweep, and the statistics behind their summaries."""
