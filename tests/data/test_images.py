"""The image loader: color modes, bit depths, orientation, reduction, padding and errors."""

import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

import hopscope
from hopscope.data.image_file import ImageFile, mirror_image, to_lazy_image
from hopscope.data.image_loader import LazyImage
from hopscope.errors import ImageError


def save_image(file, image, orientation=1):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image.save(file, exif=exif)
    return LazyImage.from_path(file)


def encode_deep_color_png(samples):
    """Encode a (height, width, 3) array as a 16-bit PNG, which Pillow can't write."""

    def build_chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = struct.pack(">IIBBBBB", samples.shape[1], samples.shape[0], 16, 2, 0, 0, 0)
    scanlines = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    chunks = [build_chunk(b"IHDR", header), build_chunk(b"IDAT", zlib.compress(scanlines)), build_chunk(b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


@pytest.mark.parametrize(
    ("mode", "suffix"), [("L", "jpg"), ("CMYK", "jpg"), ("P", "gif"), ("RGBA", "webp"), ("LA", "png")]
)
def test_color_modes_load_as_rgb(tmp_path, mode, suffix):
    image = save_image(tmp_path / f"a.{suffix}", Image.new("RGB", (8, 8), (102, 102, 102)).convert(mode))
    assert image.load().getpixel((4, 4)) == pytest.approx((102, 102, 102), abs=3)


def test_transparent_pixels_are_white(tmp_path):
    image = save_image(tmp_path / "a.png", Image.new("RGBA", (4, 2), (0, 0, 0, 0)))
    assert image.load().getpixel((0, 0)) == (255, 255, 255)


def test_exif_rotation_is_applied(tmp_path):
    image = save_image(tmp_path / "a.jpg", Image.new("RGB", (4, 2)), orientation=6)
    assert image.load().size == (2, 4)
    assert image.read_size() == (2, 4)
    assert image.encode_portable()[0] == "image/png"


def test_plain_jpeg_is_sent_unchanged(photos):
    file = photos / "coffee.jpg"
    assert LazyImage.from_path(file).encode_portable() == ("image/jpeg", file.read_bytes())


@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14, 16])
def test_16_bit_gray_is_scaled_by_its_used_depth(tmp_path, bit_depth, suffix):
    samples = np.array([[0, 2 ** (bit_depth - 1), 2**bit_depth - 1]], np.uint16)
    file = tmp_path / f"a.{suffix}"
    Image.fromarray(samples).save(file)
    assert np.asarray(LazyImage.from_path(file).load())[0, :, 0].tolist() == [0, 128, 255]


@pytest.mark.parametrize("bit_depth", [10, 12, 16])
def test_16_bit_color_is_scaled_by_its_used_depth(bit_depth):
    samples = np.tile([2**bit_depth - 1, 2 ** (bit_depth - 1), 5 * 2 ** (bit_depth - 8)], (2, 2, 1))
    assert LazyImage.from_bytes(encode_deep_color_png(samples)).load().getpixel((1, 1)) == (255, 128, 5)


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_32_bit_image_is_rejected(tmp_path, dtype):
    Image.fromarray(np.ones((2, 4), dtype)).save(tmp_path / "deep.tiff")
    with pytest.raises(ImageError, match=r"deep\.tiff.*32 bits"):
        LazyImage.from_path(tmp_path / "deep.tiff").load()


@pytest.mark.parametrize(("size", "expected_size"), [((20_000, 3), (20_000, 200)), ((3, 20_000), (200, 20_000))])
def test_thin_image_is_padded_with_white(tmp_path, size, expected_size):
    padded = save_image(tmp_path / "a.png", Image.new("RGB", size, "red")).load()
    assert padded.size == expected_size
    assert padded.getpixel((2, 2)) == (255, 0, 0)
    assert padded.getpixel((3, 3)) == (255, 255, 255)


def test_thin_image_that_padding_would_make_too_large_is_rejected(tmp_path):
    with pytest.raises(ImageError, match="it is 200000x1"):
        save_image(tmp_path / "a.png", Image.new("L", (200_000, 1))).load()


@pytest.mark.slow
def test_thin_image_is_answered_by_a_real_model(small_model, small_config):

    assert hopscope.ask(Image.new("RGB", (20_000, 3), "red"), "What color is it?", config=small_config).answer.strip()


def test_unreadable_images_are_named(tmp_path, photos):
    (tmp_path / "truncated.jpg").write_bytes((photos / "cat.jpg").read_bytes()[:5000])
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    for name in ("truncated.jpg", "missing.jpg", "huge.png"):
        with pytest.raises(ImageError, match=name):
            LazyImage.from_path(tmp_path / name).load()


@pytest.mark.parametrize(("mode", "suffix"), [("RGB", "jpg"), ("RGBA", "png"), ("P", "gif")])
def test_large_image_is_reduced_only_for_a_target_edge(tmp_path, mode, suffix):
    original = Image.new("RGB", (4000, 400), "white")
    original.paste("black", (0, 0, 2000, 400))
    file = tmp_path / f"a.{suffix}"
    image = save_image(file, original.convert(mode), orientation=3)
    full = image.load()
    reduced = image.load(512)
    assert full.size == (4000, 400)
    assert 768 <= reduced.width < 1536
    assert reduced.width == 10 * reduced.height
    assert reduced.getpixel((9, 9)) == full.getpixel((9, 9))
    assert to_lazy_image(mirror_image(ImageFile(file), 512)).load().tobytes() == ImageOps.mirror(reduced).tobytes()


def test_small_image_keeps_its_pixels(photos):
    file = photos / "coffee.jpg"
    assert LazyImage.from_path(file).load(512).tobytes() == Image.open(file).tobytes()
