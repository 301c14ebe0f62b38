"""Run the unfinished samples of a data set on the workers, and append one row for each to the run directory."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from hopscope.core.sample import Sample
from hopscope.data.embedded_images import is_embedded, resolve_image_path
from hopscope.data.image_file import ImageFile, to_lazy_image
from hopscope.errors import ImageError, InputError, RunDirectoryError
from hopscope.redaction import redact_secrets
from hopscope.runtime.call_log import compute_usage, serialize_call, summarize_guides
from hopscope.runtime.execution import run_example
from hopscope.runtime.failures import CircuitBreaker
from hopscope.runtime.interleaving import SampleJob, join_run_group
from hopscope.runtime.progress import track_progress
from hopscope.runtime.run_directory import ResultRow, RunWriter
from hopscope.runtime.run_manifest import format_release
from hopscope.runtime.worker_protocol import Workers, WorkItem
from hopscope.runtime.workers import ThreadWorkers
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.sample_validation import validate_image_references

logger = logging.getLogger(__name__)
RowBuilder = Callable[[Sample, Any], ResultRow]  # takes a sample and the result of `get_sample_images`

_get_image_file = lru_cache(maxsize=16)(ImageFile)  # consecutive questions on one image share the object


class _WorkerResult(NamedTuple):
    row: ResultRow
    is_image_error: bool


def resolve_image_directory(dataset: Dataset, images: str | Path | None) -> Path:
    """Determine the directory to which a data set's image names are relative.

    Args:
        dataset: The questions to run.
        images: The `--images` option. It defaults to the directory of the data file, except for a benchmark's official
            file, which does not say where its images are.

    Returns:
        The image directory.

    Raises:
        InputError: If `images` is required or is not a directory, or if a sample has no question or refers
            to an image that would not be sent.
    """
    for sample in dataset.examples:
        if not sample.question:
            raise InputError(f"{dataset.file}, row {sample.id}: has a caption, but no question")
    validate_image_references(dataset)
    if images is not None:
        if not Path(images).is_dir():
            raise InputError(f"{images}: no such image directory")
        return Path(images)
    has_image_files = any(not is_embedded(name) for sample in dataset.examples for name in sample.images)
    if has_image_files and not dataset.task.images_beside_file:
        raise InputError(f"{dataset.file}: give the directory of its images with --images")
    if dataset.file.is_dir():
        return dataset.file
    return dataset.file.parent if dataset.file.exists() else Path()


def get_sample_images(sample: Sample, image_directory: Path) -> ImageFile | list[ImageFile] | None:
    """Return a program's `image` argument for a sample: one image, a list of several, or None."""
    files = [_get_image_file(resolve_image_path(image_directory, name).absolute()) for name in sample.images]
    if len(files) > 1:
        return files
    return files[0] if files else None


def sort_by_image(samples: Iterable[Sample]) -> list[Sample]:
    """Sort samples by image, so that the engine computes each image's prefix once however many images there are."""
    return sorted(samples, key=lambda sample: sample.image)


def run_samples(
    run: RunWriter,
    samples: Sequence[Sample],
    image_directory: Path | None,
    build_row: RowBuilder,
    build_failed_row: Callable[[Sample], ResultRow],
    workers: Workers,
) -> None:
    """Append a row for each sample that does not have one yet.

    Args:
        run: The open run.
        samples: All samples of the run, including the finished ones.
        image_directory: The directory of the samples' images, or None to run without images.
        build_row: Runs the program on one sample. Its row gains `error`, `usage`, `calls` and related keys.
        build_failed_row: Builds the row of a sample for which `build_row` raised.
        workers: The threads or Ray actors that call both functions.

    Raises:
        RunDirectoryError: If a finished sample's image has changed, or an earlier release started the run.
        ConsecutiveFailuresError: If too many samples fail in a row.
    """
    if image_directory:
        _validate_unchanged_images(run, samples, image_directory)
    remaining = [sample for sample in samples if sample.id not in run.rows]
    if remaining:
        run.validate_resumable()
    elif not run.is_resumable:
        logger.warning(
            "%s holds the results of %s, which sent other prompts and image sizes. No question was run, and failed "
            "ones are not retried; to run them with this release, choose another directory",
            run.directory,
            format_release(run.manifest),
        )
    # Retries go last, or they could open the circuit breaker before any new sample runs.
    sort_keys = {
        sample.id: (sample.id in run.previously_failed_ids, sample.image, index) for index, sample in enumerate(samples)
    }
    remaining.sort(key=lambda sample: sort_keys[sample.id])
    if image_directory and not run.rows:
        _warn_if_no_image_exists(remaining, image_directory)
    items = [(sample, get_sample_images(sample, image_directory) if image_directory else None) for sample in remaining]
    # Once other samples have succeeded, a repeated failure is specific to its sample.
    exempt_ids = run.previously_failed_ids if run.rows else set()
    monitored_clusters = {sample.id: sample.cluster for sample in remaining if sample.id not in exempt_ids}
    circuit_breaker = CircuitBreaker(len(set(monitored_clusters.values())))

    def record_result(result: _WorkerResult) -> None:
        row = result.row
        run.append(row)
        is_complete = len(run.rows) >= len(samples)
        if row["id"] in monitored_clusters and not result.is_image_error and not is_complete:
            circuit_breaker.record_result(monitored_clusters[row["id"]], row["error"])

    run_item = partial(_run_work_item, build_row, build_failed_row)
    job = SampleJob(run_item, items, [sort_keys[sample.id] for sample in remaining], record_result)
    if isinstance(workers, ThreadWorkers) and join_run_group(job):
        return
    with closing(workers.map(run_item, items)) as results:
        for result in track_progress(results, "Questions", len(samples), len(samples) - len(remaining)):
            record_result(result)


def _run_work_item(
    build_row: RowBuilder, build_failed_row: Callable[[Sample], ResultRow], item: WorkItem
) -> _WorkerResult:
    sample, image = item
    image_digest = None

    def hash_and_build_row(sample: Sample) -> ResultRow:
        nonlocal image_digest
        if image:
            image_digest = _hash_images(image if isinstance(image, list) else [image])
        return build_row(sample, image)

    example_run = run_example(hash_and_build_row, sample)
    row = build_failed_row(sample) if example_run.result is None else example_run.result
    calls = [serialize_call(call) for call in example_run.call_log.calls]
    if example_run.error:
        for call in calls:
            call["output"] = call["output"] and redact_secrets(call["output"])
    details: ResultRow = {
        "error": example_run.error,
        "truncated": example_run.error is None and any(call["truncated"] for call in calls),
        "image_sha256": image_digest,
        "usage": compute_usage(example_run.call_log),
    }
    first_completion = example_run.call_log.calls[0].completion if calls else None
    if first_completion and first_completion.prompt_tokens:  # also of a cached call, which `usage` omits
        details["first_prompt_tokens"] = first_completion.prompt_tokens
    guides = summarize_guides(example_run.call_log)
    if guides:
        details["guides"] = guides
    details["calls"] = calls
    return _WorkerResult(row | details, example_run.is_image_error)


def _hash_images(images: Iterable[Any]) -> str:
    return " ".join(to_lazy_image(image).digest for image in images)


def _warn_if_no_image_exists(samples: Sequence[Sample], image_directory: Path) -> None:
    names = [sample.image for sample in samples if sample.image]
    if names and not any(resolve_image_path(image_directory, name).exists() for name in names):
        logger.warning("%s has none of the images; name their directory with --images", image_directory.absolute())


def _validate_unchanged_images(run: RunWriter, samples: Sequence[Sample], image_directory: Path) -> None:
    recorded_digests = {
        (sample.images, run.rows[sample.id].get("image_sha256"))
        for sample in samples
        if sample.image and sample.id in run.rows and run.rows[sample.id]["error"] is None
    }
    for names, digest in recorded_digests:
        paths = [resolve_image_path(image_directory, name) for name in names]
        with suppress(ImageError):  # deleting an image does not invalidate its results
            if _hash_images(paths) != digest:
                listed_paths = " or ".join(map(str, paths))
                raise RunDirectoryError(f"{run.directory}: {listed_paths} is not the image it was run on")
