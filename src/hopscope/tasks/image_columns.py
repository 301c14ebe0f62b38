"""Collect the images of a record from its image columns, and rewrite its image placeholders as `<image N>`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import PurePosixPath
from typing import Any

from hopscope.data.cells import is_missing, normalize_column_name, parse_list
from hopscope.data.embedded_images import extract_image_names, is_image_content, is_image_file_name, is_image_url
from hopscope.tasks.column_roles import ColumnResolver

# `<image 2>`, `<image_2>`, `<image2>`, Phi's `<|image_2|>`, and LLaVA's unnumbered `<image>`.
IMAGE_PLACEHOLDER = re.compile(r"<\|?image[ _]?(\d{1,4})?\|?>", re.IGNORECASE)
_LEADING_PLACEHOLDERS = re.compile(r"(?:\s*<image>)+\s*")
_NUMBERED_COLUMN = re.compile(r"(?:image|img|photo|picture)(?:_?(?:path|file|name))?_?(\d+)(?:_(?:path|file|name))?")
_IMAGE_WORD = re.compile(r"image|img|photo|picture")


@dataclass
class RecordImages:
    """The images of one record.

    Attributes:
        names: The image names, in the order in which they are sent.
        positions: The 1-based position in `names` of the image that each placeholder number denotes. Numbers and
            positions differ if a numbered column is empty, or if the columns are numbered from 0.
    """

    names: list[str] = field(default_factory=list)
    positions: dict[int, int] = field(default_factory=dict)


class ImageColumnReader:
    """Reads the image columns of one table. Without `keep_images`, no image is copied and none is required."""

    def __init__(self, resolver: ColumnResolver, keep_images: bool) -> None:
        self._resolver = resolver
        self._keep_images = keep_images
        self._numbered_columns: dict[tuple[str, ...], dict[int, str]] = {}

    def extract_images(self, record: Mapping[str, Any], remaining: dict[str, Any]) -> RecordImages:
        """Read every image of a record.

        Args:
            record: The whole record.
            remaining: The columns that have no role yet. The image columns are removed from it.

        Returns:
            The images, which may be none.

        Raises:
            ValueError: If a further column holds an image that would not be sent.
        """
        columns = self._select_columns(record)
        self._resolver.mark_used("image", columns.values())
        images = RecordImages()
        for column_number, column in columns.items():
            remaining.pop(column, None)
            number = max([column_number, *(previous + 1 for previous in images.positions)])
            for offset, name in enumerate(extract_image_names(record[column], self._keep_images)):
                images.names.append(name)
                images.positions[number + offset] = len(images.names)
        if self._keep_images and columns and "image" not in self._resolver.overrides:
            _validate_no_further_images(remaining, {column: record[column] for column in columns.values()})
        return images

    def _select_columns(self, record: Mapping[str, Any]) -> dict[int, str]:
        """Return the image columns by their placeholder number."""
        candidates = self._resolver.list_candidates("image", record)
        if "image" in self._resolver.overrides:
            return dict(enumerate(candidates, start=1))
        numbered = self._find_numbered_columns(record)
        if len(candidates) == 1 and not numbered:
            return {1: candidates[0]}
        has_numbered_image = any(_get_first_item(record[column]) is not None for column in numbered.values())
        if not candidates or (has_numbered_image and min(numbered) <= 1):
            return numbered
        # A table may have an image both as content and as the name of a file that it doesn't include.
        embedded = [column for column in candidates if is_image_content(_get_first_item(record[column]))]
        filled = [column for column in candidates if _get_first_item(record[column]) is not None]
        first_column = (embedded or filled or candidates)[0]
        return {1: first_column} | {number: column for number, column in numbered.items() if number > 1}

    def _find_numbered_columns(self, record: Mapping[str, Any]) -> dict[int, str]:
        layout = tuple(record)
        if layout not in self._numbered_columns:
            numbered: dict[int, str] = {}
            for name, column in self._resolver.index_columns(record).items():
                match = _NUMBERED_COLUMN.fullmatch(name)
                if match:
                    numbered.setdefault(int(match[1]), column)
            self._numbered_columns[layout] = dict(sorted(numbered.items()))
        return self._numbered_columns[layout]


def rewrite_placeholders(texts: Sequence[str], images: RecordImages, is_strict: bool) -> list[str]:
    """Rewrite every placeholder as `<image N>`, where N is a 1-based position in `images.names`.

    Unnumbered placeholders count up through `texts`. They are removed where they only say that all images precede
    the text, or that the one image follows it, as in LLaVA's data.

    Args:
        texts: The hint, question and choices, in the order in which a prompt shows them.
        images: The record's images.
        is_strict: Whether a placeholder without an image is an error. Otherwise it stays as it is.

    Returns:
        One text for each of `texts`.

    Raises:
        ValueError: If `is_strict`, and a placeholder denotes no image.
    """
    placeholder_count = len(IMAGE_PLACEHOLDER.findall("\n".join(texts)))
    if not placeholder_count:
        return list(texts)
    if placeholder_count == len(images.names) or not (images.names or is_strict):
        texts = [_strip_outer_placeholders(text, placeholder_count) for text in texts]
    unnumbered_positions = count(1)

    def rewrite(match: re.Match[str]) -> str:
        position = images.positions.get(int(match[1])) if match[1] else next(unnumbered_positions)
        if position is not None and position <= len(images.names):
            return f"<image {position}>"
        if is_strict:
            raise build_placeholder_error(match[0], len(images.names))
        return match[0]

    return [IMAGE_PLACEHOLDER.sub(rewrite, text) for text in texts]


def build_placeholder_error(placeholder: str, image_count: int) -> ValueError:
    """Build the error for a `placeholder` that denotes none of a sample's `image_count` images."""
    return ValueError(
        f"refers to {placeholder}, which is not among its {image_count} image(s); "
        "name each image column with --column image=NAME"
    )


def validate_no_unnamed_image(remaining: Mapping[str, Any]) -> None:
    """Raise `ValueError` if a column of a record without image columns holds an image, which would not be sent."""
    for column, cell in remaining.items():
        item = _get_first_item(cell)
        if is_image_content(item) or is_image_file_name(item):
            raise ValueError(f"has no image column, but {column} looks like one; name it with --column image={column}")


def _validate_no_further_images(remaining: Mapping[str, Any], image_cells: Mapping[str, Any]) -> None:
    """Reject an unused image column, unless it is the file name, source URL or a copy of an image that is sent."""
    for column, cell in remaining.items():
        if not _IMAGE_WORD.search(normalize_column_name(column)):
            continue
        item = _get_first_item(cell)
        is_content = is_image_content(item)
        if not (is_content or is_image_file_name(item)) or is_image_url(item):
            continue
        sent = [image for image_cell in image_cells.values() for image in parse_list(image_cell)]
        if not is_content and any(map(is_image_content, sent)):
            continue
        sent_names = {PurePosixPath(name).name for name in extract_image_names(sent, keep=False)}
        if PurePosixPath(extract_image_names([item], keep=False)[0]).name not in sent_names:
            options = " ".join(f"--column image={name}" for name in image_cells)
            raise ValueError(
                f"{column} holds an image that would not be sent; pass {options} --column image={column} to send it, "
                f"or only {options} to leave it out"
            )


def _strip_outer_placeholders(text: str, placeholder_count: int) -> str:
    leading = _LEADING_PLACEHOLDERS.match(text)
    if leading and leading[0].count("<") == placeholder_count:
        return text[leading.end() :] or text
    if placeholder_count == 1 and text.endswith("\n<image>"):
        return text.removesuffix("<image>").rstrip()
    return text


def _get_first_item(cell: Any) -> Any:
    return next((item for item in parse_list(cell) if not is_missing(item)), None)
