"""Look up a data set's samples by id, image or question text, however a predictions file spells those."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import PurePosixPath

from rapidfuzz import fuzz

from hopscope.core.sample import Sample
from hopscope.data.cells import normalize_column_name, parse_id
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.image_columns import IMAGE_PLACEHOLDER
from hopscope.tasks.sample_validation import SHARED_ID_KEY

_MAX_PROMPT_LINES = 50  # that are searched for a question
_MAX_SCANNED_QUESTIONS = 1000  # bounds the substring search for each prompt
_MIN_SIMILARITY = 80  # percent, for a question to count as an edited version of another


class SampleIndex:
    """Indexes of one data set. Each is built on first use, because most files need only the index by id."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._task = dataset.task
        self._grouped_candidates: dict[int, dict[str, list[Sample]]] = {}

    @cached_property
    def has_shared_ids(self) -> bool:
        """Whether the question file gives one id to several samples."""
        return any(SHARED_ID_KEY in sample.metadata for sample in self._dataset.examples)

    def find_by_id(self, sample_id: str | None) -> list[Sample]:
        """Return the sample with this id, or all that share it in the question file."""
        return self._samples_by_id.get(self._task.normalize_id(sample_id), []) if sample_id else []

    def find_by_image(self, image: str | None) -> list[Sample]:
        """Return the samples whose image has this path, file name, stem or image id, preferring the closest match."""
        return self._samples_by_image.get(self._find_image_key(image), [])

    def is_other_image(self, image: str | None, sample: Sample) -> bool:
        """Return whether `image` is the image of other samples, and not of `sample`. An unknown name is neither."""
        if not image or not sample.image or image == sample.image:
            return False
        key = self._find_image_key(image)
        return bool(key) and key not in self._list_sample_image_keys(sample)

    def find_by_text(self, prompt: str, candidates: Sequence[Sample] | None = None) -> list[Sample]:
        """Find the samples whose question a prompt asks.

        Args:
            prompt: A question, possibly with instructions around it.
            candidates: A result of `find_by_id` or `find_by_image`, or None for all samples.

        Returns:
            The samples whose question is the whole prompt, else its first lines, else one of its lines. Among
            `candidates`, the last resort is the longest question that the prompt contains.
        """
        lines = prompt.split("\n")[:_MAX_PROMPT_LINES]
        prefixes = list(accumulate(lines, lambda prefix, line: f"{prefix}\n{line}"))
        samples_by_text = self._samples_by_text if candidates is None else self._group_candidates(candidates)
        for text in dict.fromkeys([prompt, *reversed(prefixes), *lines]):
            key = self._normalize_text(text)
            if key and key in samples_by_text:
                return samples_by_text[key]
        if candidates is None or len(samples_by_text) > _MAX_SCANNED_QUESTIONS:
            return []
        normalized_prompt = self._normalize_text(prompt)
        contained = [question for question in samples_by_text if _is_same_question(question, normalized_prompt)]
        return samples_by_text[max(contained, key=len)] if contained else []

    def is_prompt_for(self, prompt: str | None, sample: Sample) -> bool:
        """Return whether `prompt` contains the sample's question, ignoring case and spacing, or either is absent."""
        if not prompt or sample.question in prompt:
            return True
        return _is_same_question(self._normalize_text(sample.question), self._normalize_text(prompt))

    def is_similar_question(self, prompt: str, sample: Sample) -> bool:
        """Return whether `prompt` contains a slightly edited version of the sample's question."""
        similarity = fuzz.partial_ratio(self._normalize_text(sample.question), self._normalize_text(prompt))
        return similarity >= _MIN_SIMILARITY

    @cached_property
    def _samples_by_id(self) -> dict[str, list[Sample]]:
        samples_by_id = defaultdict(list)
        for sample in self._dataset.examples:
            samples_by_id[self._task.normalize_id(sample.id)].append(sample)
            if SHARED_ID_KEY in sample.metadata:
                samples_by_id[self._task.normalize_id(str(sample.metadata[SHARED_ID_KEY]))].append(sample)
        return samples_by_id

    @cached_property
    def _samples_by_image(self) -> dict[str, list[Sample]]:
        samples_by_image = defaultdict(list)
        for sample in self._dataset.examples:
            for key in self._list_sample_image_keys(sample):
                samples_by_image[key].append(sample)
        return samples_by_image

    @cached_property
    def _image_id_columns(self) -> list[str]:
        return [name for name in self._dataset.get_metadata_columns() if normalize_column_name(name) == "image_id"]

    def _list_sample_image_keys(self, sample: Sample) -> set[str]:
        image_ids = (sample.metadata.get(column) for column in self._image_id_columns)
        keys = {parse_id(image_id) for image_id in image_ids if isinstance(image_id, str | int)}
        return keys.union(*map(_list_image_keys, sample.images)) - {""}

    def _find_image_key(self, image: str | None) -> str:
        keys = _list_image_keys(image) if image else []
        return next((key for key in keys if key in self._samples_by_image), "")

    @cached_property
    def _samples_by_text(self) -> dict[str, list[Sample]]:
        return self._group_by_text(self._dataset.examples)

    def _group_candidates(self, candidates: Sequence[Sample]) -> dict[str, list[Sample]]:
        """Cache `_group_by_text` for the lists that this index owns, which keep their identity."""
        if not candidates:
            return {}
        if id(candidates) not in self._grouped_candidates:
            self._grouped_candidates[id(candidates)] = self._group_by_text(candidates)
        return self._grouped_candidates[id(candidates)]

    def _group_by_text(self, samples: Sequence[Sample]) -> dict[str, list[Sample]]:
        samples_by_text = defaultdict(list)
        for sample in samples:
            samples_by_text[self._normalize_text(sample.question)].append(sample)
        return samples_by_text

    def _normalize_text(self, text: str) -> str:
        text = IMAGE_PLACEHOLDER.sub(" ", self._task.normalize_question(text))
        return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _is_same_question(question: str, prompt: str) -> bool:
    """Compare normalized texts. A prompt may add instructions, or omit less than half of the question's text."""
    return question in prompt or (prompt in question and 2 * len(prompt) > len(question))


def _list_image_keys(image: str) -> list[str]:
    """Return the path, each shorter tail of it, and the stem."""
    parts = image.replace("\\", "/").split("/")
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    return [*tails, PurePosixPath(parts[-1]).stem]
