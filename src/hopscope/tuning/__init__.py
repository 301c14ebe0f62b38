"""Optimize a program's instructions, demos and settings on labeled data. Model weights are changed in `training`."""
