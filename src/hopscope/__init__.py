"""Typed DSPy programs for multi-hop visual question answering.

Names are imported on first use, so that `--help` and `score` don't wait for DSPy or torch.
"""

import os

import lazy_loader

# OpenMP reads this when torch is imported. Its idle threads otherwise spin for milliseconds, and two processes on the
# same cores then take ten times as long.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
