"""The `ground` command: locate phrases in one image, and optionally draw their boxes."""

import io
from collections.abc import Sequence
from pathlib import Path

import dspy

from hopscope.backends.models import get_sample_concurrency
from hopscope.config import Config
from hopscope.data.image_file import ImageFile, to_lazy_image
from hopscope.data.output_files import validate_output_path, write_output
from hopscope.errors import InputError
from hopscope.grounding.configured import ConfiguredGrounder
from hopscope.grounding.drawing import draw_boxes
from hopscope.grounding.protocol import Grounding
from hopscope.runtime.session import get_current_config


def ground(
    image: str | Path, phrases: Sequence[str], config: Config | None = None, draw: str | Path | None = None
) -> list[Grounding]:
    """Locate phrases in an image with the config's grounder.

    Args:
        image: The image file.
        phrases: The phrases to locate.
        config: The models and settings. The default is the active config.
        draw: A PNG file to which the image is written with the boxes.

    Returns:
        One result for each phrase, in order.

    Raises:
        InputError: If the image is unreadable, a phrase is empty or too long, or `draw` cannot be written.
    """
    config = config or get_current_config()
    image_file = ImageFile(image)
    to_lazy_image(image_file).validate()  # fail before a model loads
    if draw is not None:
        _validate_drawing_path(Path(draw), image_file.path)
    with dspy.context(num_threads=get_sample_concurrency(config.vlm, config.engine)):
        groundings = ConfiguredGrounder(config).ground(image_file, phrases)
    if draw is not None:
        buffer = io.BytesIO()
        draw_boxes(image_file.to_pil(), groundings).save(buffer, "PNG")
        write_output(Path(draw), buffer.getvalue())
    return groundings


def _validate_drawing_path(path: Path, image_path: Path) -> None:
    if path.suffix.lower() != ".png" or not path.parent.is_dir():
        raise InputError(f"{path}: the drawing needs a .png name in a directory that exists")
    if path.exists() and path.samefile(image_path):
        raise InputError(f"{path}: the drawing would overwrite the image")
    validate_output_path(path)
