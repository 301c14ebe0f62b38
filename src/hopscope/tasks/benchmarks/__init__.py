"""The built-in benchmarks: one `Task` subclass in each module."""
