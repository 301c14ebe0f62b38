"""Split samples into train, validation and holdout sets that share no image."""

import logging
import math
import random
from collections import defaultdict, deque
from collections.abc import Iterable
from pathlib import Path

from hopscope.core.sample import Sample
from hopscope.data.embedded_images import resolve_image_path
from hopscope.data.image_loader import LazyImage
from hopscope.errors import ImageError

logger = logging.getLogger(__name__)


class ImageSplitter:
    """Assign images, with their samples, to successive splits in a seeded random order.

    An image is opened only when it is assigned, so a large data set costs little. Images are compared by content, and
    a duplicate under another name is skipped.

    Args:
        samples: The samples to split. Those with the same `cluster` are never in different splits.
        image_directory: Where the images are. With None, no image is opened or deduplicated.
        seed: Seeds the order of the images and the selection of samples.

    Attributes:
        unreadable_sample_count: The number of samples that were skipped because their image is unreadable.
    """

    def __init__(self, samples: Iterable[Sample], image_directory: Path | None, seed: int) -> None:
        samples_by_cluster = defaultdict(list)
        for sample in samples:
            samples_by_cluster[sample.cluster].append(sample)
        groups = [samples_by_cluster[cluster] for cluster in sorted(samples_by_cluster)]
        self._rng = random.Random(seed)
        self._remaining_groups = deque(self._rng.sample(groups, len(groups)))
        self._image_directory = image_directory
        self._assigned_digests: set[str] = set()
        self.unreadable_sample_count = 0

    @property
    def remaining_image_count(self) -> int:
        """The number of images that no split has consumed."""
        return len(self._remaining_groups)

    def take_samples(self, count: int, max_image_fraction: float, samples_per_image: int) -> list[Sample]:
        """Remove the next split from the remaining images.

        Args:
            count: The maximum number of samples.
            max_image_fraction: The maximum fraction of the remaining images to use. At least one image is used.
            samples_per_image: The number of samples to take from each image. It is raised if there are too few images
                to reach `count`.

        Returns:
            The samples, grouped by image.
        """
        image_quota = max(1, int(max_image_fraction * len(self._remaining_groups)))
        samples_per_image = max(samples_per_image, math.ceil(count / image_quota))
        split: list[Sample] = []
        while self._remaining_groups and image_quota and len(split) < count:
            group = self._remaining_groups.popleft()
            if self._claim_image(group):
                split += self._rng.sample(group, min(samples_per_image, len(group), count - len(split)))
                image_quota -= 1
        return split

    def _claim_image(self, group: list[Sample]) -> bool:
        """Mark the group's image as assigned. Return False if it is unreadable or a duplicate of an assigned image."""
        image_name = group[0].image
        if self._image_directory is None or not image_name:
            return True
        try:
            image = LazyImage.from_path(resolve_image_path(self._image_directory, image_name))
            image.validate()
        except ImageError as error:
            logger.warning("skipped %d questions: %s", len(group), error)
            self.unreadable_sample_count += len(group)
            return False
        if image.digest in self._assigned_digests:
            return False
        self._assigned_digests.add(image.digest)
        return True
