"""Encode an image as a data URL for a server: the pixels that the local engine sees, without the file's metadata."""

import base64
import io
import logging
import re
import threading
import zlib
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from PIL import ExifTags, Image

from hopscope.data.image_loader import MAX_ASPECT_RATIO, LazyImage, compute_tiled_edge
from hopscope.errors import ImageError

logger = logging.getLogger(__name__)

_ENCODING_LOCKS = [threading.Lock() for _ in range(64)]
_START_OF_IMAGE = b"\xff\xd8"
_START_OF_SCAN = 0xDA
_END_OF_IMAGE = b"\xff\xd9"
# APP1 to APP13, APP15 and comments hold metadata. APP0 (JFIF) and APP14 (Adobe) affect decoding.
_METADATA_MARKERS = frozenset({*range(0xE1, 0xEE), 0xEF, 0xFE})
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # other than a stuffed byte, a restart marker and padding
_VALIDATION_EDGE = 32  # a JPEG is then decoded at 1/8 scale, which is several times as fast


class ImageResolution(NamedTuple):
    """How images reach the resolution that the config asks for.

    Attributes:
        image_size: The maximum length of the longest edge, or None for the full resolution.
        is_resized_by_server: Whether the server's processor is set to `image_size`. Scaling the image here too would
            resample it twice.
        tile_size: If set, each request asks the processor for the number of these tiles that is nearest to the image.
        max_tiled_edge: The limit on the longest edge under that rule.
    """

    image_size: int | None = None
    is_resized_by_server: bool = False
    tile_size: int | None = None
    max_tiled_edge: int = 0

    def select_processor_edge(self, images: Sequence[LazyImage]) -> int | None:
        """Return the longest edge that a request with `images` sets for the processor, or None if it sets none."""
        if not self.tile_size:
            return None
        edges = {compute_tiled_edge(_read_size(image), self.tile_size, self.max_tiled_edge) for image in images}
        if len(edges) > 1:
            _warn_about_mixed_sizes()
        return max(edges, default=None)


def build_data_url(image: LazyImage, resolution: ImageResolution) -> str:
    """Encode an image, once for all concurrent requests that contain it.

    Args:
        image: The image.
        resolution: The resolution to send.

    Returns:
        A data URL. A JPEG that needs no rotation, scaling or color conversion keeps its compressed data. Any other
        image becomes a PNG.
    """
    with _ENCODING_LOCKS[hash(image) % len(_ENCODING_LOCKS)]:
        return encode_image(image, resolution)


@lru_cache(maxsize=64)  # a full-resolution image takes megabytes
def encode_image(image: LazyImage, resolution: ImageResolution) -> str:
    """Implement `build_data_url`, whose lock keeps concurrent requests from missing this cache together."""
    image_size = resolution.image_size
    pixels = None
    if image_size and max(_read_size(image)) > image_size:
        pixels = image.load(image_size)
        if not resolution.is_resized_by_server:
            pixels.thumbnail((image_size, image_size))
    if pixels is None or pixels.size == _read_size(image):
        jpeg = _extract_portable_jpeg(image)
        if jpeg:
            return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
    pixels = pixels or image.load()
    pixels.info.clear()
    buffer = io.BytesIO()
    pixels.save(buffer, "PNG", compress_level=1, compress_type=zlib.Z_RLE)  # the fastest setting, and compact
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


@lru_cache(maxsize=4096)
def _read_size(image: LazyImage) -> tuple[int, int]:
    return image.read_size()


@cache
def _warn_about_mixed_sizes() -> None:
    logger.warning(
        "vLLM takes one image size for each request, so the images of a prompt all get the tiles of the largest; "
        "set image_size to get the same input as on the local engine"
    )


def _extract_portable_jpeg(image: LazyImage) -> bytes | None:
    """Return the JPEG without its metadata if any decoder then gets the pixels of `image.load()`, or else None."""
    content = image.read_bytes()
    if not content.startswith(_START_OF_IMAGE):
        return None
    with Image.open(io.BytesIO(content), formats=["JPEG"]) as header:
        is_upright = header.getexif().get(ExifTags.Base.Orientation, 1) == 1
        if header.mode not in ("RGB", "L") or not is_upright or max(header.size) > MAX_ASPECT_RATIO * min(header.size):
            return None
    jpeg = _strip_jpeg_metadata(content)
    try:
        LazyImage(image.digest, jpeg).load(_VALIDATION_EDGE)
    except ImageError:
        return None
    return jpeg


def _strip_jpeg_metadata(content: bytes) -> bytes:
    """Remove the metadata segments, such as a GPS position, and any data after the image, without re-encoding it.

    Returns:
        The segments up to the end-of-image marker. Nothing if the file is truncated or has data between segments.
    """
    segments = [_START_OF_IMAGE]
    offset = len(_START_OF_IMAGE)
    while not content.startswith(_END_OF_IMAGE, offset):
        if offset + 4 > len(content) or content[offset] != 0xFF or content[offset + 1] == 0xFF:
            return b""
        marker = content[offset + 1]
        segment_end = offset + 2 + int.from_bytes(content[offset + 2 : offset + 4])
        if marker == _START_OF_SCAN:  # its compressed data follows, up to the next marker
            next_marker = _MARKER.search(content, segment_end)
            segment_end = next_marker.start() if next_marker else len(content)
        if marker not in _METADATA_MARKERS:
            segments.append(content[offset:segment_end])
        offset = segment_end
    return b"".join([*segments, _END_OF_IMAGE])
