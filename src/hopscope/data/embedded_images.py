"""Convert a table's image cells to image names. Embedded images are copied to the cache directory, by content hash."""

import base64
import binascii
import hashlib
import io
import re
from pathlib import Path
from typing import Any

from hopscope.config import get_cache_directory
from hopscope.data.cells import is_missing, parse_list, parse_text
from hopscope.data.files import write_atomically

_EMBEDDED_PREFIX = "embedded:"
# A data URL, or the base64 of the signature of JPEG, PNG, GIF, WebP or TIFF.
_BASE64_PREFIXES = ("data:image/", "/9j/", "iVBORw0KGgo", "R0lGOD", "UklGR", "SUkqA", "TU0AK")
_MAX_NAME_LENGTH = 64  # a string of at most this length is a file name, whatever its prefix
_IMAGE_SUFFIX = re.compile(r"\.(?:jpe?g|png|webp|avif|gif|bmp|tiff?)$", re.IGNORECASE)
_URL_PREFIXES = ("http://", "https://", "s3://", "gs://")


def extract_image_names(cell: Any, keep: bool) -> list[str]:
    """Return a name for each image of a cell.

    Args:
        cell: One image or a list. An image is a path, bytes, base64 text, a Hugging Face `{"bytes", "path"}` object,
            a `dspy.Image` or a PIL image.
        keep: Whether embedded images are written to the cache directory. Otherwise they are only named.

    Returns:
        Paths with forward slashes, and `embedded:HASH` for each embedded image.

    Raises:
        ValueError: If base64 text is invalid, or an item is of another type.
    """
    names = (_extract_image_name(image, keep) for image in parse_list(cell) if not is_missing(image))
    return [name for name in names if name]


def resolve_image_path(image_directory: Path, name: str) -> Path:
    """Return the file of the image `name`: in the cache if it is embedded, and otherwise under `image_directory`."""
    if is_embedded(name):
        return get_cache_directory().absolute() / "embedded" / Path(name.removeprefix(_EMBEDDED_PREFIX)).name
    return image_directory / name


def is_embedded(name: str) -> bool:
    """Return whether `name` denotes an image that was embedded in a table."""
    return name.startswith(_EMBEDDED_PREFIX)


def is_base64_image(value: Any) -> bool:
    """Return whether `value` is a data URL or base64 text that starts like an image."""
    return isinstance(value, str) and len(value) > _MAX_NAME_LENGTH and value.startswith(_BASE64_PREFIXES)


def is_image_content(value: Any) -> bool:
    """Return whether `value` is an image object or encoded image, as opposed to a file name."""
    if isinstance(value, str):
        return is_base64_image(value)
    if isinstance(value, dict):
        return "bytes" in value
    return isinstance(value, bytes) or hasattr(value, "getbands") or hasattr(value, "url")


def is_image_file_name(value: Any) -> bool:
    """Return whether `value` is a string that ends in an image file's suffix."""
    return isinstance(value, str) and bool(_IMAGE_SUFFIX.search(value.rstrip()[-8:]))


def is_image_url(value: Any) -> bool:
    """Return whether `value` is the URL of a remote file."""
    return isinstance(value, str) and value.startswith(_URL_PREFIXES)


def encode_png(image: Any) -> bytes:
    """Encode a PIL image as PNG, with its EXIF orientation."""
    writable = image.convert("RGB") if image.mode in ("CMYK", "YCbCr", "HSV", "LAB") else image
    buffer = io.BytesIO()
    writable.save(buffer, "PNG", compress_level=1, exif=image.getexif())
    return buffer.getvalue()


def _extract_image_name(image: Any, keep: bool) -> str:
    if isinstance(image, dict):
        if not image.keys() & {"bytes", "path", "url"}:
            raise ValueError(f"its image is an object with the keys {list(image)[:5]}; expected bytes or path")
        image = image.get("bytes") or image.get("path") or image.get("url") or ""
    elif hasattr(image, "url"):  # a dspy.Image; the URL of an ImageFile is its path
        image = image.url
    elif hasattr(image, "getbands"):  # a PIL image
        image = encode_png(image)
    if is_base64_image(image):
        try:
            image = base64.b64decode(image.rpartition(",")[2])
        except binascii.Error as error:
            raise ValueError(f"its image is not valid base64: {error}") from None
    if not isinstance(image, bytes):
        return parse_text(image).replace("\\", "/")
    name = _EMBEDDED_PREFIX + hashlib.sha256(image).hexdigest()[:32]
    if keep:
        file = resolve_image_path(Path(), name)
        if not (file.is_file() and file.stat().st_size == len(image)):
            write_atomically(file, image)
    return name
