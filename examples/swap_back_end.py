"""Run one program on several back ends: python examples/swap_back_end.py [CONFIG...]

Without arguments it compares two local models. For a server, edit data/server.toml and name it.
"""

import sys
from pathlib import Path

from sample import IMAGES, QUESTIONS

import hopscope

configs = {Path(file).stem: hopscope.load_config(file) for file in sys.argv[1:]} or {
    "small": hopscope.load_config(overrides=["vlm.model=HuggingFaceTB/SmolVLM-256M-Instruct", "vlm.image_size=512"]),
    "default": hopscope.load_config(overrides=["vlm.image_size=512"]),
}
result = hopscope.sweep(QUESTIONS, images=IMAGES, programs=["direct"], configs=configs, out="runs/back_ends")
for row in result["rows"]:
    print(f"{row['backend']}: {row['accuracy']:.1f}% of {row['n']}, with {row['errors']} errors")
