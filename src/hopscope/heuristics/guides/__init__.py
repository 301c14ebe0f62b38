"""Guides: rules that restrict a small model's completion to a regular expression built from the inputs."""
