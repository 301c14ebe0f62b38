"""DSPy signatures and their output formats. No I/O and no torch."""
