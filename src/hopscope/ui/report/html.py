"""Render a report as one self-contained HTML file, with its images embedded as JPEG thumbnails."""

import base64
import io
import logging
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from hopscope.data.image_loader import LazyImage
from hopscope.errors import ImageError
from hopscope.runtime.progress import track_progress
from hopscope.ui.bundler import render_page
from hopscope.ui.records import QuestionView
from hopscope.ui.report.groups import assign_groups, build_grouping_view
from hopscope.ui.report.ranking import build_ranking
from hopscope.ui.report.sources import ReportContent

logger = logging.getLogger(__name__)
MAX_THUMBNAIL_EDGE = 1024
_MIN_THUMBNAIL_EDGE = 96
_TOTAL_PIXEL_BUDGET = 200_000_000  # about 30 MB of JPEG, so that a page with many images still opens quickly


class _ImageReference(NamedTuple):
    """An image file, and the hash that it had in the run. Either is empty if unknown."""

    path: str
    digest: str


def render_html(content: ReportContent) -> str:
    """Return the HTML report for `content`."""
    questions = content.questions
    image_urls = _embed_images(questions)
    run_names = list(content.run_directories)
    groupings = assign_groups(questions, content.group_columns)
    data = {
        **build_ranking(content),
        "notes": content.notes,
        "history": content.history,
        "groupings": [build_grouping_view(questions, grouping, run_names) for grouping in groupings],
        "questions": questions,
        "imageUrls": image_urls,
    }
    return render_page("report", data)


def encode_thumbnail(image: LazyImage, max_edge: int) -> bytes:
    """Encode `image` as a JPEG of at most `max_edge` pixels a side, without metadata."""
    thumbnail = image.load(max_edge)
    thumbnail.thumbnail((max_edge, max_edge))
    buffer = io.BytesIO()
    thumbnail.save(buffer, "JPEG", quality=75, comment=b"")
    return buffer.getvalue()


def _embed_images(questions: Sequence[QuestionView]) -> list[str | None]:
    """Return a data URL for each distinct image, and set each question's `imageIds` to indexes into that list."""
    references = sorted({image for question in questions for image in _list_images(question) if image.path})
    budget_edge = math.isqrt(_TOTAL_PIXEL_BUDGET // max(1, len(references)))
    max_edge = max(_MIN_THUMBNAIL_EDGE, min(MAX_THUMBNAIL_EDGE, budget_edge))
    with ThreadPoolExecutor() as pool:
        pending_urls = pool.map(lambda reference: _encode_data_url(reference, max_edge), references)
        urls = list(track_progress(pending_urls, "Images", len(references)))
    indexes = {reference: index for index, reference in enumerate(references) if urls[index]}
    for question in questions:
        question["imageIds"] = [indexes.get(reference) for reference in _list_images(question)]
    missing_names = {question["image"] for question in questions if None in question["imageIds"]}
    if missing_names:
        logger.warning(
            "%d images, such as %s, are missing or changed; pass their directory with --images",
            len(missing_names),
            min(missing_names),
        )
    return urls


def _list_images(question: QuestionView) -> list[_ImageReference]:
    paths = question["files"] or [""] * len(question["images"])
    pairs = zip_longest(paths, question["digests"][: len(paths)], fillvalue="")
    return [_ImageReference(path, digest) for path, digest in pairs]


def _encode_data_url(reference: _ImageReference, max_edge: int) -> str | None:
    """Return None if the file is unreadable, or is no longer the image that the run saw."""
    try:
        image = LazyImage.from_path(Path(reference.path))
        if reference.digest and reference.digest != image.digest:
            return None
        return f"data:image/jpeg;base64,{base64.b64encode(encode_thumbnail(image, max_edge)).decode()}"
    except ImageError:
        return None
