"""Check parsed samples as a whole: unique ids, and no reference to an image that a model would not get."""

from collections import defaultdict
from dataclasses import replace

from hopscope.core.sample import Sample
from hopscope.data.cells import is_blank, normalize_column_name
from hopscope.data.embedded_images import is_image_url
from hopscope.errors import InputError
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.image_columns import IMAGE_PLACEHOLDER, build_placeholder_error

# The metadata key for the id that a file gives to several questions on one image.
SHARED_ID_KEY = "shared_id"


def make_ids_unique(samples: list[Sample]) -> list[Sample]:
    """Give distinct ids to different questions that share an id and an image.

    Args:
        samples: All samples of a file.

    Returns:
        The samples. Those that shared `ID` have `ID#1`, `ID#2` and so on, with `ID` in their metadata.

    Raises:
        ValueError: If samples that share an id have different images, or cannot be distinguished by their text.
    """
    if len({sample.id for sample in samples}) == len(samples):
        return samples
    indexes_by_id = defaultdict(list)
    for index, sample in enumerate(samples):
        indexes_by_id[sample.id].append(index)
    unique_samples = list(samples)
    for sample_id, indexes in indexes_by_id.items():
        if len(indexes) == 1:
            continue
        group = [samples[index] for index in indexes]
        has_one_image = len({sample.images for sample in group}) == 1
        has_distinct_texts = len({(sample.question, sample.choices) for sample in group}) > 1
        new_ids = [f"{sample_id}#{number}" for number in range(1, len(group) + 1)]
        if not has_one_image or not has_distinct_texts or any(new_id in indexes_by_id for new_id in new_ids):
            raise ValueError(f"{len(group)} questions have the id {sample_id}")
        for index, sample, new_id in zip(indexes, group, new_ids, strict=True):
            unique_samples[index] = replace(sample, id=new_id, metadata={**sample.metadata, SHARED_ID_KEY: sample_id})
    return unique_samples


def validate_placeholders(sample: Sample) -> None:
    """Raise `ValueError` if the sample's question, hint or choices have an `<image N>` that denotes no image."""
    for text in (sample.question, sample.hint or "", *(sample.choices or ())):
        for match in IMAGE_PLACEHOLDER.finditer(text):
            if not 1 <= int(match[1] or 1) <= len(sample.images):
                raise build_placeholder_error(match[0], len(sample.images))


def validate_image_references(dataset: Dataset) -> None:
    """Check that every image that the data set refers to can be sent. Commands that send images call this.

    Args:
        dataset: The parsed questions.

    Raises:
        InputError: If an image is a URL, or a sample has an image id but no image.
    """
    id_columns = [
        name for name in dataset.get_metadata_columns() if normalize_column_name(name) in ("image_id", "img_id")
    ]
    has_image_column = "image" in dataset.task.roles.used_columns and any(sample.image for sample in dataset.examples)
    for sample in dataset.examples:
        for image in sample.images:
            if is_image_url(image):
                raise InputError(
                    f"{dataset.file}, question {sample.id}: its image {image:.100} is a URL, and images are not "
                    "downloaded; save them as files, and give their paths"
                )
        for column in id_columns:
            if not sample.image and not has_image_column and not is_blank(sample.metadata.get(column)):
                raise InputError(
                    f"{dataset.file}, question {sample.id}: has the {column} {sample.metadata[column]!s:.60} but no "
                    "image; add a column of file names, or name the benchmark with --task"
                )
