"""Pair each prediction with its sample: by id, by order, or by image and question text. Ambiguity is an error."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hopscope.core.sample import Sample
from hopscope.data.cells import parse_id, parse_integer
from hopscope.errors import InputError
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.prediction_records import PredictionRecord
from hopscope.tasks.sample_index import SampleIndex

logger = logging.getLogger(__name__)

_MAX_PROBED_PREDICTIONS = 200

Pairing = list[Sample | None]  # for each prediction; None if it is for no sample of the data set
CandidateLookup = Callable[[PredictionRecord], list[Sample]]


@dataclass(frozen=True)
class PairingContext:
    """What is known about a predictions file beyond its records.

    Attributes:
        file: The file, for messages.
        id_column: The normalized name of its id column, if it has one.
        is_id_column_named: Whether the user named the id column. It then outranks a differing question text.
        are_ids_trusted: Whether the ids can't be row numbers of another file, as in a run or the question file itself.
        is_dataset_truncated: Whether `limit` may have left out samples that have predictions.
    """

    file: Path
    id_column: str | None = None
    is_id_column_named: bool = False
    are_ids_trusted: bool = False
    is_dataset_truncated: bool = False


def pair_predictions(predictions: Sequence[PredictionRecord], dataset: Dataset, context: PairingContext) -> Pairing:
    """Find the sample of each prediction.

    Ids are used unless the questions or images beside them contradict them. Otherwise the order is used if those
    confirm it, and otherwise the image and the question text.

    Args:
        predictions: The records of one file, at least one.
        dataset: The questions.
        context: Facts about the file.

    Returns:
        The sample or None for each prediction, in order.

    Raises:
        InputError: If nothing identifies the samples, or several pairings fit that would score differently.
    """
    return _PredictionPairer(predictions, dataset, context).pair()


def matches_gold(text: str, sample: Sample) -> bool:
    """Return whether `text` is one of the sample's gold answers, or the letter of its gold choice, ignoring case."""
    spellings = {parse_id(answer).casefold() for answer in sample.answers}
    for letter, choice in zip("abcdefghijklmnopqrstuvwxyz", sample.choices or (), strict=False):
        if choice in sample.answers:
            spellings.add(letter)
    return parse_id(text).casefold() in spellings


class _PredictionPairer:
    def __init__(self, predictions: Sequence[PredictionRecord], dataset: Dataset, context: PairingContext) -> None:
        self._dataset = dataset
        self._samples = dataset.examples
        self._context = context
        self._index = SampleIndex(dataset)
        self._predictions = predictions
        if not self._has_informative_text():
            self._predictions = [replace(prediction, question=None) for prediction in predictions]

    def pair(self) -> Pairing:
        has_ids = all(prediction.id is not None for prediction in self._predictions)
        pairing = self._pair_by_id() if has_ids else self._pair_by_order()
        return pairing or self._pair_by_content()

    def _has_informative_text(self) -> bool:
        """Return False if the samples have no text, or if the `prompt` is one template or name for all questions."""
        if not any(sample.question for sample in self._samples):
            return False
        prompts = {prediction.question for prediction in self._predictions}
        prompt = next(iter(prompts))
        if len(prompts) > 1 or prompt is None or len(self._predictions) == 1:
            return True
        return any(self._index.is_prompt_for(prompt, sample) for sample in self._samples)

    def _can_confirm_pairs(self) -> bool:
        """Return whether questions or images vary among the predictions, so that a wrong pairing would show."""
        if len(self._predictions) == 1 and self._predictions[0].question:
            return True
        if len({prediction.question for prediction in self._predictions} - {None}) > 1:
            return True
        images = {prediction.image for prediction in self._predictions}
        return sum(bool(self._index.find_by_image(image)) for image in images) > 1

    def _pair_by_id(self) -> Pairing | None:
        """Return None if the ids are not the samples' ids, or don't identify single samples."""
        is_trusted = self._context.are_ids_trusted or self._context.is_id_column_named
        needs_caution = not is_trusted and not self._can_confirm_pairs()
        first_number = self._get_first_row_number()
        if needs_caution and not self._dataset.has_ids and self._are_ids_integers():
            return self._pair_by_row_number(first_number)
        pairing: Pairing = []
        mismatches = []
        for prediction in self._predictions:
            candidates = self._index.find_by_id(prediction.id)
            if len(candidates) > 1:
                return None
            sample = candidates[0] if candidates else None
            if sample and not self._is_consistent(prediction, sample):
                if self._fits_another_sample(prediction, sample):
                    return None
                mismatches.append(prediction)
                is_edited = self._index.is_similar_question(prediction.question or "", sample)
                sample = sample if is_edited or self._context.is_id_column_named else None
            pairing.append(sample)
        if not self._dataset.has_ids and None in pairing and not needs_caution:
            return None  # the row numbers are those of another file
        if mismatches:
            self._report_mismatches(mismatches)
        if needs_caution and first_number is not None and any(pairing):
            self._validate_ids_are_not_row_numbers(pairing)
        return pairing if any(pairing) else None

    def _are_ids_integers(self) -> bool:
        return all(parse_integer(prediction.id) is not None for prediction in self._predictions)

    def _get_first_row_number(self) -> int | None:
        """Return 0 or 1 if the ids are consecutive integers that start there, in any order."""
        ids = {prediction.id for prediction in self._predictions}
        first = 0 if "0" in ids else 1
        return first if all(str(number) in ids for number in range(first, first + len(ids))) else None

    def _pair_by_row_number(self, first_number: int | None) -> Pairing:
        """Pair with a file that has no ids. Only a complete numbering shows whether it starts at 0 or 1."""
        id_count = len({prediction.id for prediction in self._predictions})
        has_surplus = self._context.is_dataset_truncated and id_count > len(self._samples)
        if first_number is None or not (id_count == len(self._samples) or has_surplus):
            raise InputError(
                f"{self._context.file}: has ids, but {self._dataset.file} has none, and they don't number its "
                f"{len(self._samples):,} rows from 0 or from 1; add ids to the questions, or the question text to "
                "the predictions"
            )
        samples_by_number = {str(number): sample for number, sample in enumerate(self._samples, start=first_number)}
        return [samples_by_number.get(prediction.id or "") for prediction in self._predictions]

    def _validate_ids_are_not_row_numbers(self, pairing: Pairing) -> None:
        """Reject consecutive ids that match only some samples' ids, or that are an `index` in another order."""
        paired_ids = {sample.id for sample in pairing if sample}
        is_shifted = None in pairing and len(paired_ids) < len(self._samples)
        dataset_columns = [column.lower() for column in self._dataset.task.roles.used_columns.get("id", ())]
        is_foreign_index = self._context.id_column == "index" and "index" not in dataset_columns
        numbers = [parse_integer(sample.id) for sample in self._samples if sample.id in paired_ids]
        is_reordered = is_foreign_index and numbers != sorted(number or 0 for number in numbers)
        if is_shifted or is_reordered:
            advice = (
                f"; if they are its ids, pass --column id={self._context.id_column}" if self._context.id_column else ""
            )
            raise InputError(
                f"{self._context.file}: its ids look like row numbers, not like the ids in {self._dataset.file}; "
                f"give the predictions those ids or the question text{advice}"
            )

    def _is_consistent(self, prediction: PredictionRecord, sample: Sample) -> bool:
        if not self._index.is_prompt_for(prediction.question, sample):
            return False
        if prediction.has_positional_id and prediction.gold and len(sample.answers) == 1 and not sample.choices:
            return matches_gold(prediction.gold, sample)
        return not self._index.is_other_image(prediction.image, sample)

    def _fits_another_sample(self, prediction: PredictionRecord, sample: Sample) -> bool:
        """Return whether an inconsistent pair shows that the ids are unreliable, and not that a text was edited."""
        if prediction.has_positional_id or not self._dataset.has_ids:
            return True
        if self._index.is_prompt_for(prediction.question, sample):
            return True  # the image differs
        return bool(self._index.find_by_text(prediction.question or ""))

    def _report_mismatches(self, mismatches: Sequence[PredictionRecord]) -> None:
        first = mismatches[0]
        message = (
            f"{self._context.file}, {first.location}: its question is not that of id {first.id} in {self._dataset.file}"
        )
        if len(mismatches) * 2 > len(self._predictions) and not self._context.is_id_column_named:
            advice = f"; to pair by id regardless, pass --column id={self._context.id_column}"
            raise InputError(message + (advice if self._context.id_column else ""))
        logger.warning("%s. Of %d such rows, those with a similar text are paired by id.", message, len(mismatches))

    def _pair_by_order(self) -> Pairing | None:
        if len(self._predictions) != len(self._samples):
            return None
        pairs = list(zip(self._predictions, self._samples, strict=True))
        has_same_gold = all(prediction.gold and matches_gold(prediction.gold, sample) for prediction, sample in pairs)
        has_varied_gold = len({prediction.gold for prediction in self._predictions}) > 1
        has_text = all(prediction.question for prediction in self._predictions)
        is_confirmed = has_text or self._can_confirm_pairs() or (has_same_gold and has_varied_gold)
        if is_confirmed and all(self._is_consistent(prediction, sample) for prediction, sample in pairs):
            return list(self._samples)
        return None

    def _pair_by_content(self) -> Pairing:
        find_candidates = self._select_candidate_lookup()
        if find_candidates is None and not any(prediction.question for prediction in self._predictions):
            if all(prediction.id is not None for prediction in self._predictions):
                return [None] * len(self._predictions)
            unidentified = next(prediction for prediction in self._predictions if prediction.id is None)
            raise InputError(
                f"{self._context.file}, {unidentified.location}: has neither ids nor questions to pair its rows by; "
                "name the id with --column id=NAME"
            )
        # Predictions with equal evidence are looked up once: thousands may share one question text.
        positions_by_evidence = defaultdict(list)
        for position, prediction in enumerate(self._predictions):
            candidates = find_candidates(prediction) if find_candidates else []
            group_key = (candidates[0].id, len(candidates)) if candidates else None
            positions_by_evidence[group_key, prediction.question, prediction.gold, prediction.choices].append(position)
        positions_by_match = defaultdict(list)
        for positions in positions_by_evidence.values():
            matches = self._find_matches(self._predictions[positions[0]], find_candidates)
            positions_by_match[tuple(sample.id for sample in matches)].extend(positions)
        samples_by_id = {sample.id: sample for sample in self._samples}
        pairing: Pairing = [None] * len(self._predictions)
        for sample_ids, positions in positions_by_match.items():
            matches = [samples_by_id[sample_id] for sample_id in sample_ids]
            self._validate_interchangeable([self._predictions[position] for position in positions], matches)
            for position, sample in zip(positions, matches, strict=False):
                pairing[position] = sample
        return pairing

    def _select_candidate_lookup(self) -> CandidateLookup | None:
        """Return the first way to narrow the samples that the text of most predictions confirms."""
        lookups: list[CandidateLookup] = []
        if self._index.has_shared_ids:
            lookups.append(lambda prediction: self._index.find_by_id(prediction.id))
        lookups.append(lambda prediction: self._index.find_by_image(prediction.image))
        if self._get_first_row_number() is None:  # some tools give each question the id of its image
            lookups.append(lambda prediction: self._index.find_by_image(prediction.id))
        for lookup in lookups:
            narrowed = [prediction for prediction in self._predictions if lookup(prediction)][:_MAX_PROBED_PREDICTIONS]
            if 2 * sum(bool(self._find_matches(prediction, lookup)) for prediction in narrowed) > len(narrowed):
                return lookup
        return None

    def _find_matches(self, prediction: PredictionRecord, find_candidates: CandidateLookup | None) -> list[Sample]:
        candidates = find_candidates(prediction) if find_candidates else None
        matches = self._index.find_by_text(prediction.question, candidates) if prediction.question else candidates or []
        if len(matches) > 1 and prediction.choices:
            matches = [sample for sample in matches if sample.choices == prediction.choices] or matches
        if prediction.gold and (len(matches) > 1 or prediction.has_positional_id):
            same_gold = [sample for sample in matches if matches_gold(prediction.gold, sample)]
            is_comparable = all(len(sample.answers) == 1 and not sample.choices for sample in matches)
            matches = same_gold if same_gold or is_comparable else matches
        return matches

    def _validate_interchangeable(self, predictions: Sequence[PredictionRecord], matches: Sequence[Sample]) -> None:
        """Raise `InputError` unless every assignment of `predictions` to `matches` gives the same score."""
        prefix = f"{self._context.file}, {predictions[0].location}"
        has_one_response = len({prediction.response for prediction in predictions}) == 1
        has_one_gold = len({(sample.answers, sample.choices) for sample in matches}) <= 1
        if not has_one_gold and not (has_one_response and len(predictions) >= len(matches)):
            raise InputError(
                f"{prefix}: has no usable question id, and fits several questions, such as {matches[0].id} and "
                f"{matches[1].id}; give it one of those ids, or the question's text and image"
            )
        if 0 < len(matches) < len(predictions) and not has_one_response:
            raise InputError(
                f"{prefix}: has no question id, and {len(predictions)} samples fit question {matches[0].id}; "
                "score it against the full question file"
            )
