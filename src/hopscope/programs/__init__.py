"""The papers' methods as DSPy modules, one in each file. Each handles one example, on any back end."""
