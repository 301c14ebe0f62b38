"""Detect data leakage: count a run's questions and images that were in its program's demos, tuning or training."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import dspy

from hopscope.backends.disk_cache import compute_fingerprint
from hopscope.config import Config
from hopscope.core.records import OverlapCounts
from hopscope.core.sample import Sample
from hopscope.data.embedded_images import resolve_image_path
from hopscope.data.image_file import iter_images, to_lazy_image
from hopscope.errors import ImageError
from hopscope.predict.predictor import Predictor
from hopscope.runtime.program_spec import get_predictors, get_tuning_record
from hopscope.runtime.trained_models import read_training_manifest

logger = logging.getLogger(__name__)
_HASH_LENGTH = 10


def compute_sample_hashes(samples: Iterable[Sample], image_directory: Path | None) -> set[str]:
    """Compute the short hashes that a saved program or a trained model records as `seen`.

    Args:
        samples: The samples that tuning or training used. One whose image is unreadable is skipped.
        image_directory: The directory of their images, or None if the program sees no images.

    Returns:
        A hash of each question with its images, and of its images alone.
    """
    hashes: set[str] = set()
    for sample in samples:
        paths = [resolve_image_path(image_directory, name) for name in sample.images] if image_directory else []
        with suppress(ImageError):
            hashes.update(_hash_inputs(paths, [sample.text]))
    return hashes


def get_recorded_hashes(record: Mapping[str, Any] | None) -> set[str]:
    """Return the hashes in the `seen` entry of a tuning record or training manifest."""
    return set(str((record or {}).get("seen") or "").split())


def count_overlap(
    module: dspy.Module,
    samples: Sequence[Sample],
    image_digests: Mapping[str, str | None] | None,
    config: Config | None = None,
) -> OverlapCounts:
    """Count the samples that a program has seen before, and log a warning if there are any.

    Args:
        module: The program, with its demos and tuning record.
        samples: The samples of the run.
        image_digests: Each row's `image_sha256` by sample id, or None if the program sees no images.
        config: The config, whose `answerer` may have been trained on some samples.

    Returns:
        The number of seen `questions`, and of other questions `on_same_images`.
    """
    seen_hashes = get_recorded_hashes(get_tuning_record(module)) | set(_iter_demo_hashes(module))
    if config and config.answerer:
        seen_hashes |= get_recorded_hashes(read_training_manifest(config.answerer.model))
    counts = OverlapCounts(questions=0, on_same_images=0)
    if not seen_hashes:
        return counts
    for sample in samples:
        digest = (image_digests or {}).get(sample.id) or ""
        # A demo holds the question as the program receives it, after the hint.
        texts = [sample.text, f"{sample.hint} {sample.text}"] if sample.hint else [sample.text]
        if any(_hash_question(image_digest, text) in seen_hashes for image_digest in (digest, "") for text in texts):
            counts["questions"] += 1
        elif digest and _hash_question(digest, "") in seen_hashes:
            counts["on_same_images"] += 1
    if counts["questions"] or counts["on_same_images"]:
        logger.warning(
            "the run overlaps its program's tuning data: %d of its %d questions (%.0f%%) were tuned on, and %d others "
            "are on images that were. No question is shown its own answer, but the score may be too high",
            counts["questions"],
            len(samples),
            100 * counts["questions"] / len(samples),
            counts["on_same_images"],
        )
    return counts


def _iter_demo_hashes(module: dspy.Module) -> Iterator[str]:
    """Yield the hashes of all demos except those that ship with a built-in program."""
    for predictor in get_predictors(module).values():
        demos = predictor.get_custom_demos() if isinstance(predictor, Predictor) else predictor.demos
        for demo in demos:
            values = [demo.get(name) for name in predictor.signature.input_fields]
            with suppress(ImageError):
                yield from _hash_inputs(iter_images(values), [value for value in values if isinstance(value, str)])


def _hash_inputs(images: Iterable[Any], texts: Sequence[str]) -> list[str]:
    digests = " ".join(to_lazy_image(image).digest for image in images)
    return [_hash_question(digests, text) for text in [*texts, ""] if digests or text]


def _hash_question(image_digests: str, text: str) -> str:
    return compute_fingerprint(image_digests, text.lower().split())[:_HASH_LENGTH]
