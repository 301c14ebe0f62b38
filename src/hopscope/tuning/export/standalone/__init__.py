"""The modules that `export` copies unchanged. They must not import hopscope."""
