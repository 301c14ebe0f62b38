"""Detect predictions that are indexes of choices, such as 0 for the first choice, and convert them to letters."""

from collections.abc import Sequence
from string import ascii_uppercase

from hopscope.core.sample import Sample
from hopscope.data.cells import parse_id, parse_integer
from hopscope.tasks.prediction_records import PredictionRecord

# Stands in for an index that denotes no choice, such as the -1 that scorers write for an unparsed response.
_NO_CHOICE = "(invalid index)"
_MIN_INDEX_FRACTION = 0.8  # of the multiple-choice responses, for a file to be read as indexes


def convert_index_predictions(
    pairs: Sequence[tuple[PredictionRecord, Sample]], gold_base: int | None
) -> dict[str, str]:
    """Convert a file's predictions to letters, if they are indexes.

    Args:
        pairs: Each prediction with its sample.
        gold_base: The index of the first choice in the gold answers, if those are indexes.

    Returns:
        The letter by sample id. It is empty if the predictions are not indexes, for instance because they are
        numbers that are the choices' texts.

    Raises:
        ValueError: If it is ambiguous whether the indexes count from 0 or from 1.
    """
    answered = [(prediction, sample) for prediction, sample in pairs if sample.choices and prediction.response]
    numbered = []
    for prediction, sample in answered:
        number = parse_integer(prediction.response)
        if number is not None:
            numbered.append((number, sample.choices or (), sample.id))
    in_range_count = sum(-1 <= number <= len(choices) for number, choices, _ in numbered)
    if not numbered or in_range_count < _MIN_INDEX_FRACTION * len(answered):
        return {}
    text_match_count = sum(str(number) in map(parse_id, choices) for number, choices, _ in numbered)
    has_notation_of_gold = gold_base is not None and all(prediction.is_number for prediction, _ in answered)
    if 2 * text_match_count >= len(numbered) and not has_notation_of_gold:
        return {}

    has_zero = any(number == 0 for number, _, _ in numbered)
    has_choice_count = any(number == len(choices) for number, choices, _ in numbered)
    base = gold_base if has_zero == has_choice_count else int(has_choice_count)
    if base is None:
        raise ValueError("its predictions are indexes of the choices, but may count from 0 or from 1; use letters")
    letters = {}
    for number, choices, sample_id in numbered:
        is_valid = 0 <= number - base < min(len(choices), len(ascii_uppercase))
        letters[sample_id] = ascii_uppercase[number - base] if is_valid else _NO_CHOICE
    return letters
