"""Phrase grounding: decide whether a phrase is visible in an image, and find its bounding boxes."""
