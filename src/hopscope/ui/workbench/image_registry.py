"""Map opaque ids to the image files that the workbench page may access, so that the page never handles a path."""

from pathlib import Path
from typing import Any

from hopscope.backends.disk_cache import compute_fingerprint
from hopscope.data.files import write_atomically
from hopscope.data.image_file import to_lazy_image
from hopscope.errors import InputError

_ID_LENGTH = 24


class ImageRegistry:
    """An allowlist of the data set's images, the images in a program's demos, and uploads.

    Args:
        directory: Where copies of demo images and uploads are stored.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory.absolute()
        self._files = {file.name: file for file in self._directory.glob("*")}

    def register_file(self, file: Path) -> str:
        """Register an existing file, and return its id."""
        image_id = compute_fingerprint(str(file.absolute()))[:_ID_LENGTH]
        self._files[image_id] = file.absolute()
        return image_id

    def register_copy(self, image: Any) -> str:
        """Validate an image, store a copy under its content hash, and return its id."""
        lazy_image = to_lazy_image(image)
        image_id = f"{lazy_image.digest[:_ID_LENGTH]}.{lazy_image.detect_format().lower()}"
        if image_id not in self._files:
            lazy_image.validate()
            write_atomically(self._directory / image_id, lazy_image.read_bytes())
            self._files[image_id] = self._directory / image_id
        return image_id

    def get_file(self, image_id: Any) -> Path:
        """Return the file registered as `image_id`, or raise `InputError`."""
        if not isinstance(image_id, str) or image_id not in self._files:
            raise InputError(f"unknown image id {image_id!r:.80}")
        return self._files[image_id]
