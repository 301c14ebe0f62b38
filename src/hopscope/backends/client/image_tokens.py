"""Detect from token counts whether a user's server resizes images as the local engine does."""

import io
from pathlib import Path

from PIL import Image

from hopscope.backends.base import Engine
from hopscope.backends.checkpoint import Checkpoint
from hopscope.backends.client.model_size import find_checkpoint_name
from hopscope.backends.generation import GenerationRequest
from hopscope.backends.hub import download_snapshot
from hopscope.config import ModelSettings
from hopscope.data.image_loader import LazyImage
from hopscope.errors import ModelError

_PROBE_IMAGE_SIZE = (1600, 1200)  # large enough to reach the usual limits on pixels
_PROBE_TEXT = "What color is snow?"
_MAX_TOKEN_DIFFERENCE = 4  # servers differ in the separators around an image
_PROCESSOR_FILE_PATTERNS = ("*.json", "*.txt", "*.model", "*.jinja")


def describe_image_tokens(engine: Engine, settings: ModelSettings) -> str | None:
    """Compare the tokens of one image on a server with those that the same settings give on the local engine.

    Args:
        engine: The server's engine. It gets two requests, and only if there is a count to compare with.
        settings: Its settings. The processor's files, but no weights, are downloaded if `model` is a hub id.

    Returns:
        A phrase with both counts. None if the model has no known processor, or the server reports no token counts.
    """
    buffer = io.BytesIO()
    Image.new("RGB", _PROBE_IMAGE_SIZE, "white").save(buffer, "JPEG")
    with_image, without_image = (
        GenerationRequest((("user", (*images, _PROBE_TEXT)),), max_tokens=1)
        for images in ([LazyImage.from_bytes(buffer.getvalue())], [])
    )
    name = find_checkpoint_name(settings)
    if name is None:
        return None
    try:
        local_count = _count_local_tokens(name, settings, with_image, without_image)
    except ModelError:  # such as a GGUF repository, which has no processor
        return None
    served_count = engine.generate(with_image).prompt_tokens - engine.generate(without_image).prompt_tokens
    if served_count <= 0:
        return None
    count_phrase = "a {}x{} image takes {:,} tokens".format(*_PROBE_IMAGE_SIZE, served_count)
    if abs(served_count - local_count) <= _MAX_TOKEN_DIFFERENCE:
        return f"{count_phrase}, as on the local engine"
    return f"the server resizes images differently: {count_phrase}, but {local_count:,} on the local engine"


def _count_local_tokens(
    name: str, settings: ModelSettings, with_image: GenerationRequest, without_image: GenerationRequest
) -> int:
    from hopscope.backends.engine.model_loader import load_prompt_processor  # Imports torch.

    directory = Path(name) if Path(name).is_dir() else download_snapshot(name, None, *_PROCESSOR_FILE_PATTERNS)
    match_image_tiles = settings.model_copy(update={"backend": "local"}).uses_builtin_image_size
    checkpoint = Checkpoint(name, directory, "", "cpu", "float32", settings.image_size, match_image_tiles)
    with checkpoint.wrap_load_errors():
        processor = load_prompt_processor(checkpoint)
        counts = [processor.build_tensors(request)["input_ids"].numel() for request in (with_image, without_image)]
    return counts[0] - counts[1]
