"""Copy the photographs of the example questions from scikit-image to the directory that suite.toml names."""

import shutil
from importlib.resources import files
from pathlib import Path

image_directory = Path(__file__).parent / "images"
image_directory.mkdir(exist_ok=True)
for name in ("astronaut.png", "chelsea.png", "coffee.png"):
    shutil.copyfile(files("skimage.data") / name, image_directory / name)
