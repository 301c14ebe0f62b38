"""Decode image files to upright 8-bit RGB. Every back end loads images here, so all models get the same pixels."""

import hashlib
import io
import math
import os
import re
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.ImageFile import ImageFile as PillowImageFile

from hopscope.data.files import compute_file_sha256
from hopscope.errors import ImageError

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 256 * 2**20
# Processors fail on thinner images: Qwen's rejects a ratio over 200, and others scale the short edge to 0 pixels.
MAX_ASPECT_RATIO = 100
# Raster formats only. For PostScript content, whatever the file's name, Pillow would start Ghostscript.
RASTER_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "ICO", "QOI", "TGA", "PCX")
MAX_DECODER_THREADS = min(16, os.cpu_count() or 1)

_DECODER_SEMAPHORE = threading.Semaphore(MAX_DECODER_THREADS)  # a run has over a hundred threads
_OVERSAMPLING = 1.5  # leaves the last resize to the processor's higher-quality filter
_SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16)
_DEEP_COLOR_RAW_MODE = re.compile(r"(RGB[AX]?;16)([BLN])")
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)  # EXIF values that exchange width and height


@dataclass(frozen=True)
class LazyImage:
    """An image that is identified by the SHA-256 `digest` of its content, and decoded only on demand."""

    digest: str
    source: Path | bytes = field(compare=False, repr=False)

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """Hash the file at `path`, or raise `ImageError` if it is no regular file of at most `MAX_FILE_BYTES`."""
        try:
            status = path.stat()
            if status.st_size > MAX_FILE_BYTES or not stat.S_ISREG(status.st_mode):
                raise ImageError(f"{path}: not an image file of at most {MAX_FILE_BYTES >> 20} MB")
            return cls(_compute_cached_digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns), path)
        except (OSError, ValueError) as error:
            raise ImageError(f"{path}: {getattr(error, 'strerror', error)}") from error

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Hash the encoded image `content`."""
        return cls(hashlib.sha256(content).hexdigest(), content)

    def detect_format(self) -> str:
        """Return Pillow's name of the format, from the header alone, or raise `ImageError` if it is not an image."""
        with _open_image(self.source) as image:
            return str(image.format)

    def read_size(self) -> tuple[int, int]:
        """Return the width and height of the upright image, without padding."""
        return read_image_size(self.source)

    def read_bytes(self) -> bytes:
        """Return the encoded content. The header is checked, so that a path in a data set can't expose other files."""
        self.detect_format()
        return self.source.read_bytes() if isinstance(self.source, Path) else self.source

    def load(self, edge: int | None = None) -> Image.Image:
        """Decode the image.

        Args:
            edge: The longest edge to which the caller will scale it. An image at least three times as large is
                reduced part of the way while it is decoded. None keeps the full resolution.

        Returns:
            Upright 8-bit RGB, with transparent areas white. An image thinner than `MAX_ASPECT_RATIO` is padded with
            white at the right or bottom.

        Raises:
            ImageError: If the image can't be decoded or has more than `MAX_PIXELS`.
        """
        with _DECODER_SEMAPHORE, _open_image(self.source) as image:
            return _pad_thin_image(_decode_image(image, self.source, edge))

    def validate(self) -> None:
        """Raise `ImageError` if the image can't be decoded."""
        self.load(edge=64)

    def encode_portable(self) -> tuple[str, bytes]:
        """Encode the image so that any other decoder gets the pixels that `load` returns.

        Returns:
            The media type and the content: the original JPEG or PNG if it qualifies, and otherwise a new PNG.
        """
        decoded = self.load()
        with _open_image(self.source) as original:
            is_plain = original.format in ("JPEG", "PNG") and original.mode == "RGB" and original.size == decoded.size
            if is_plain and original.tobytes() == decoded.tobytes():
                return f"image/{str(original.format).lower()}", self.read_bytes()
        buffer = io.BytesIO()
        decoded.save(buffer, "PNG")
        return "image/png", buffer.getvalue()


def read_image_size(source: Path | bytes) -> tuple[int, int]:
    """Return the width and height of an image file or content after EXIF rotation, or raise `ImageError`."""
    with _open_image(source) as image:
        # For a PNG without EXIF in its header, `getexif` would decode the pixels.
        has_exif = "exif" in image.info
        if has_exif and image.getexif().get(ExifTags.Base.Orientation) in _TRANSPOSING_ORIENTATIONS:
            return image.height, image.width
        return image.size


def compute_tiled_edge(size: tuple[int, int], tile_size: int, max_edge: int) -> int:
    """Round the longer edge of `size` to the nearest whole number of tiles, from one tile up to `max_edge` pixels."""
    tile_count = max(1, (max(size) + tile_size // 2) // tile_size)
    return min(tile_count * tile_size, max_edge)


def create_probe_image() -> LazyImage:
    """Create a small synthetic image, for test requests to a model."""
    buffer = io.BytesIO()
    Image.radial_gradient("L").save(buffer, "PNG")
    return LazyImage.from_bytes(buffer.getvalue())


@contextmanager
def _open_image(source: Path | bytes) -> Iterator[PillowImageFile]:
    """Open an image, and convert every decoding error in the block to `ImageError`."""
    name = source if isinstance(source, Path) else "embedded image"
    Image.init()
    formats = [image_format for image_format in RASTER_FORMATS if image_format in Image.OPEN]
    try:
        with Image.open(source if isinstance(source, Path) else io.BytesIO(source), formats=formats) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise ImageError(f"{name}: has more than the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise ImageError(f"{name}: can't be decoded: it is no JPEG, PNG or other raster image") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise ImageError(f"{name}: can't be decoded: {error}") from error


def _decode_image(opened: PillowImageFile, source: Path | bytes, edge: int | None) -> Image.Image:
    factor = _compute_reduction_factor(opened, edge)
    opened.draft(None, (max(1, opened.width // factor), max(1, opened.height // factor)))  # JPEG decodes at 1/2 to 1/8
    is_deep_color = any(_DEEP_COLOR_RAW_MODE.fullmatch(_get_raw_mode(tile.args)) for tile in opened.tile)
    ImageOps.exif_transpose(opened, in_place=True)
    image: Image.Image = opened
    if is_deep_color:
        image = _rescale_deep_color(opened, source)
    elif opened.mode.startswith("I;16") or (opened.mode == "I" and opened.format == "PPM"):
        image = Image.fromarray(_scale_to_8_bits(np.asarray(opened)))  # `convert` would clip to white
    elif opened.mode in ("I", "F"):
        raise ValueError("its pixels have 32 bits and no defined range; save it with 8 or 16 bits")
    mode = "RGBA" if image.has_transparency_data else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    image = image.reduce(_compute_reduction_factor(image, edge))
    if mode == "RGBA":
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    return image


def _compute_reduction_factor(image: Image.Image, edge: int | None) -> int:
    return max(1, int(max(image.size) / (_OVERSAMPLING * edge))) if edge else 1


def _scale_to_8_bits(samples: np.ndarray) -> np.ndarray:
    """Scale 16-bit samples by the smallest bit depth that holds them: sensors store 10 or 12 bits without shifting."""
    used_bits = int(samples.max()).bit_length()
    bit_depth = next((depth for depth in _SENSOR_BIT_DEPTHS if depth >= used_bits), 16)
    return (samples >> (bit_depth - 8)).astype(np.uint8)


def _rescale_deep_color(high_bytes: Image.Image, source: Path | bytes) -> Image.Image:
    """Apply `_scale_to_8_bits` to a 16-bit color image, of which Pillow decodes only the high bytes."""
    pixels = np.array(high_bytes)
    if pixels[..., :3].max() >= 2 ** (_SENSOR_BIT_DEPTHS[-2] - 8):
        return high_bytes
    with _open_image(source) as low_bytes:
        low_bytes.tile = [tile._replace(args=_swap_byte_order(tile.args)) for tile in low_bytes.tile]
        ImageOps.exif_transpose(low_bytes, in_place=True)
        samples = pixels[..., :3].astype(np.uint16) << 8 | np.asarray(low_bytes)[..., :3]
    pixels[..., :3] = _scale_to_8_bits(samples)
    return Image.fromarray(pixels)


def _get_raw_mode(decoder_arguments: object) -> str:
    if isinstance(decoder_arguments, tuple) and decoder_arguments:
        return str(decoder_arguments[0])
    return str(decoder_arguments)


def _swap_byte_order(decoder_arguments: tuple[object, ...] | str | None) -> tuple[object, ...] | str:
    raw_mode = _get_raw_mode(decoder_arguments)
    is_big_endian = raw_mode.endswith("B") or (raw_mode.endswith("N") and not np.little_endian)
    swapped = raw_mode[:-1] + ("L" if is_big_endian else "B")
    return (swapped, *decoder_arguments[1:]) if isinstance(decoder_arguments, tuple) else swapped


def _pad_thin_image(image: Image.Image) -> Image.Image:
    min_edge = math.ceil(max(image.size) / MAX_ASPECT_RATIO)
    if min(image.size) >= min_edge:
        return image
    size = (max(image.width, min_edge), max(image.height, min_edge))
    if math.prod(size) > MAX_PIXELS:
        raise ValueError(
            f"it is {image.width}x{image.height}, and padded to an aspect ratio of {MAX_ASPECT_RATIO} "
            f"it would exceed the limit of {MAX_PIXELS:,} pixels"
        )
    padded = Image.new("RGB", size, "white")
    padded.paste(image)
    return padded


@lru_cache(maxsize=4096)
def _compute_cached_digest(path: Path, *_size_and_timestamps: int) -> str:
    return compute_file_sha256(path)
