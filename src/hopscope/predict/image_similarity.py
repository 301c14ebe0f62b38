"""Find the images among a call's inputs, and embed them with the config's image encoder for cosine similarity."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

import dspy
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from hopscope.data.image_file import iter_images, to_lazy_image
from hopscope.data.image_loader import RASTER_FORMATS, LazyImage
from hopscope.errors import ModelError

# The same pixels in another file format, or with other metadata, differ only by the encoder's rounding errors.
SAME_IMAGE_SIMILARITY = 0.99999
ImageGroup = tuple[LazyImage, ...]  # the images of one question


class EmbeddingProvider(Protocol):
    """The part of `RetrievalEncoder` that programs use. `configure` sets one as DSPy's `image_encoder`."""

    def get_revision(self) -> str:
        """Return the identity of the weights."""
        ...

    def embed_images(self, images: Sequence[LazyImage]) -> NDArray[np.float32]:
        """Return one row for each of `images`."""
        ...


def get_embedding_provider() -> EmbeddingProvider:
    """Return the active config's image encoder, or raise `ModelError` if no config is active."""
    provider: EmbeddingProvider | None = dspy.settings.get("image_encoder")
    if provider is None:
        raise ModelError("retrieval by image needs an image encoder: call hopscope.configure() or hopscope.using()")
    return provider


def find_images(values: Iterable[Any]) -> list[Any]:
    """Return the images in the field `values`, at any depth. `bytes` or the `Path` of an image file is also one."""
    images: list[Any] = []
    for value in values:
        for item in value if isinstance(value, list | tuple) else [value]:
            images += [item] if isinstance(item, bytes) or _is_image_path(item) else iter_images(item)
    return images


def build_image_group(values: Iterable[Any]) -> ImageGroup:
    """Return the content of each image in the field `values`."""
    return tuple(map(to_lazy_image, find_images(values)))


def embed_image_groups(groups: Sequence[ImageGroup]) -> NDArray[np.float32]:
    """Embed the images of several questions in one batch.

    Args:
        groups: The images of each question. At least one question must have an image.

    Returns:
        One row for each group: the unit vector along the mean of its images' unit vectors, or zeros if it is empty.
    """
    images = list(dict.fromkeys(image for group in groups for image in group))
    embeddings = _normalize_rows(get_embedding_provider().embed_images(images))
    index_by_image = {image: index for index, image in enumerate(images)}
    sums = [embeddings[[index_by_image[image] for image in group]].sum(axis=0) for group in groups]
    return _normalize_rows(np.stack(sums))


def _is_image_path(value: Any) -> bool:
    return isinstance(value, Path) and Image.registered_extensions().get(value.suffix.lower()) in RASTER_FORMATS


def _normalize_rows(matrix: NDArray[np.float32]) -> NDArray[np.float32]:
    norms = np.linalg.norm(matrix, axis=1, keepdims=True)
    return np.divide(matrix, norms, out=np.zeros_like(matrix), where=norms > 0)
