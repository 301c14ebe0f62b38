"""The local inference engine, which runs a transformers model in this process.

`local_engine` and `engine_thread` can be imported without torch. The other modules load with the first model.
"""
