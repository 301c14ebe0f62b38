"""Run models for DSPy: the adapter, the local inference engine, the server client and their caches."""
