"""Export a tuned program for an application that does not have hopscope."""
