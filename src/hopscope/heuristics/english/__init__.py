"""Shallow English processing: word lists, inflection, part-of-speech tagging, chunking and name matching."""
