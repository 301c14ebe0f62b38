"""Images as program inputs: `ImageFile`, conversions between image types, and the search for images in any value."""

import base64
import io
import re
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Set, ValuesView
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import lru_cache
from pathlib import Path
from typing import Any

import dspy

# Private to DSPy, and covered by the version bound in pyproject.toml.
from dspy.adapters.types.base_type import CUSTOM_TYPE_END_IDENTIFIER, CUSTOM_TYPE_START_IDENTIFIER, parts_from_text
from dspy.lm15 import ImagePart
from PIL import Image, ImageOps
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from hopscope.data.embedded_images import encode_png
from hopscope.data.image_loader import LazyImage
from hopscope.errors import ImageError, InputError

# The text that DSPy writes for an image, in a saved program or a formatted string.
_SERIALIZED_IMAGE = re.compile(rf'{CUSTOM_TYPE_START_IDENTIFIER}\[\{{"type": "image[^<]*{CUSTOM_TYPE_END_IDENTIFIER}')
_MAX_NESTING_DEPTH = 32
_MIRROR_LOCK = threading.Lock()
_parse_path = lru_cache(maxsize=1024)(Path)  # each model call reads an image's path several times


class ImageFile(dspy.Image):
    """An image file as a program's input: `ImageFile("cat.jpg")`.

    It stores only the path, so a large data set takes no memory, and no base64 reaches a log or an optimizer's prompt.
    """

    def __init__(self, path: str | Path) -> None:
        dspy.Type.__init__(self, url=str(Path(path).absolute()))

    @property
    def path(self) -> Path:
        """The absolute path."""
        return _parse_path(self.url)

    def to_pil(self) -> Image.Image:
        """Decode the file at full resolution, as upright RGB."""
        return LazyImage.from_path(self.path).load()

    def format(self) -> list[ImagePart]:
        """Encode the file as a message part, for DSPy's own adapters."""
        media_type, content = LazyImage.from_path(self.path).encode_portable()
        return [ImagePart(media_type=media_type, data=base64.b64encode(content).decode())]

    def __str__(self) -> str:
        return f"[image {self.path.name}]"

    __repr__ = __str__


def to_dspy_image(value: Any) -> dspy.Image:
    """Convert an image to a program's input.

    Args:
        value: A path, encoded bytes, a PIL image or a `dspy.Image`.

    Returns:
        An `ImageFile` for a path, and otherwise a `dspy.Image` with embedded data.

    Raises:
        ImageError: If `value` has another type.
    """
    if isinstance(value, str | Path):
        return ImageFile(value)
    if isinstance(value, Image.Image | bytes | bytearray):
        content = encode_png(value) if isinstance(value, Image.Image) else value
        # Decoders detect the format from the content, whatever the media type says.
        return dspy.Image(f"data:image/png;base64,{base64.b64encode(content).decode()}")
    if not isinstance(value, dspy.Image):
        raise ImageError(f"expected a path, bytes or a PIL image, not a {type(value).__name__}")
    return value


def to_lazy_image(value: Any) -> LazyImage:
    """Get the content of an image input.

    Args:
        value: An `ImageFile`, a `Path`, bytes, a PIL image, a `dspy.Image`, or DSPy's serialized text for one.

    Returns:
        The image, not yet decoded.

    Raises:
        ImageError: If `value` has another type, its file is missing, or a `dspy.Image` has no embedded data.
    """
    if isinstance(value, ImageFile):
        return LazyImage.from_path(value.path)
    if isinstance(value, Path):
        return LazyImage.from_path(value)
    if isinstance(value, Image.Image):
        return LazyImage.from_bytes(encode_png(value))
    if isinstance(value, bytes | bytearray):
        return LazyImage.from_bytes(bytes(value))
    if not isinstance(value, str | dspy.Image):
        raise ImageError(f"expected an image, not a {type(value).__name__}")
    return _extract_embedded_image(value)


def is_image(value: Any) -> bool:
    """Return whether `value` is a DSPy or PIL image, or DSPy's serialized text for one."""
    if isinstance(value, str):
        return bool(_SERIALIZED_IMAGE.fullmatch(value))
    return isinstance(value, dspy.Image | Image.Image)


def is_image_field(field: FieldInfo) -> bool:
    """Return whether the annotation of a signature's `field` contains `dspy.Image`."""
    return bool(dspy.Image.extract_custom_type_from_annotation(field.annotation))


def iter_images(value: Any, ancestor_ids: tuple[int, ...] = ()) -> Iterator[Any]:
    """Find the images in a value of any type.

    Args:
        value: A string, container, dataclass or other object, nested to at most 32 levels.
        ancestor_ids: The `id` of each enclosing container, which ends the recursion in a cycle.

    Yields:
        Each image, as `is_image` defines it, in order.

    Raises:
        InputError: If `value` is nested too deeply or contains an iterator.
    """
    if isinstance(value, str):
        yield from _SERIALIZED_IMAGE.findall(value)
    elif is_image(value):
        yield value
    elif len(ancestor_ids) > _MAX_NESTING_DEPTH:
        raise InputError(f"an input is nested more than {_MAX_NESTING_DEPTH} levels deep")
    elif id(value) not in ancestor_ids:
        children = _get_children(value) or ()
        for child in children.values() if isinstance(children, dict) else children:
            yield from iter_images(child, (*ancestor_ids, id(value)))


def map_images(value: Any, transform: Callable[[Any], Any]) -> Any:
    """Replace each image in a value.

    Args:
        value: As for `iter_images`.
        transform: Returns the replacement of one image.

    Returns:
        A copy in which every container of an image is a list or a dict. Parts without images are shared.
    """
    if is_image(value):
        return transform(value)
    children = _get_children(value) if any(iter_images(value)) else None
    if children is None:
        return value
    if isinstance(children, dict):
        return {name: map_images(child, transform) for name, child in children.items()}
    return [map_images(child, transform) for child in children]


def mirror_image(image: Any, edge: int | None) -> dspy.Image:
    """Flip an image horizontally.

    Args:
        image: Anything that `to_lazy_image` accepts.
        edge: As for `LazyImage.load`.

    Returns:
        The flipped image, with embedded data.
    """
    with _MIRROR_LOCK:  # otherwise concurrent questions on one image would each miss the cache
        return _mirror_cached(to_lazy_image(image), edge)


def crop_image(image: Any, box: tuple[float, ...]) -> dspy.Image:
    """Crop an image at full resolution.

    Args:
        image: Anything that `to_lazy_image` accepts.
        box: Left, top, right and bottom, as fractions of the image.

    Returns:
        The crop, of at least one pixel, with embedded data.
    """
    decoded = to_lazy_image(image).load()
    left, top, right, bottom = (round(edge * size) for edge, size in zip(box, decoded.size * 2, strict=True))
    return to_dspy_image(decoded.crop((left, top, max(right, left + 1), max(bottom, top + 1))))


def _get_children(value: Any) -> dict[Any, Any] | list[Any] | None:
    """Return the items of a container or the public attributes of an object, or None for a scalar."""
    if value is None or callable(value) or isinstance(value, str | int | float | Enum):
        return None
    if isinstance(value, Iterator):
        raise InputError("an input is an iterator, whose items the model would not see; pass a list")
    if isinstance(value, Mapping | dspy.Example):
        return dict(value.items())
    if isinstance(value, list | tuple | Set | deque | ValuesView):
        return list(value)
    if isinstance(value, BaseModel):
        return dict(value)
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    attributes = getattr(value, "__dict__", {})
    return {name: child for name, child in attributes.items() if not name.startswith("_")} or None


@lru_cache(maxsize=16)
def _mirror_cached(image: LazyImage, edge: int | None) -> dspy.Image:
    buffer = io.BytesIO()
    ImageOps.mirror(image.load(edge)).save(buffer, "PNG", compress_level=1)
    return to_dspy_image(buffer.getvalue())


@lru_cache(maxsize=64)
def _extract_embedded_image(value: str | dspy.Image) -> LazyImage:
    part = parts_from_text(value)[0] if isinstance(value, str) else value.format()[0]
    # A path or URL in a saved program must not cause a file read or a request.
    if not isinstance(part, ImagePart) or part.data is None:
        raise ImageError("the image is not embedded: pass hopscope.ImageFile(path) or dspy.Image.from_url(url)")
    return LazyImage.from_bytes(part.bytes)
