"""Find the reasoning step at which a program fails, by asking it each step alone."""
