"""Measure the agreement of predicted reasoning paths with gold ones (II-MMR, Tables 4 and 5)."""

from collections.abc import Iterable, Sequence

from scipy.optimize import linear_sum_assignment

from hopscope.tasks.stemming import BE_FORMS, normalize_phrase, stem_phrase, stem_word

Triplets = Sequence[Sequence[str]]
_RELATION_INDEX = 1


def is_path_match(predicted: Triplets, gold: Triplets, min_equal_parts: int) -> bool:
    """Tell whether each gold triplet matches a different predicted triplet, in any order.

    Extra triplets are not penalized, so a 0-hop question always matches; hop accuracy is what counts them.

    Args:
        predicted: The predicted path.
        gold: The gold path.
        min_equal_parts: 3 for a strict match, and 2 for a partial one. Parts are compared ignoring case, articles,
            inflection and spacing.

    Returns:
        Whether such an assignment exists.
    """
    if not gold or list(map(tuple, predicted)) == list(map(tuple, gold)):
        return True
    if len(predicted) < len(gold):
        return False
    matches = [[_count_equal_parts(expected, actual) >= min_equal_parts for actual in predicted] for expected in gold]
    return _count_assigned_matches(matches) == len(gold)


def count_matched_triplets(predicted: Triplets, gold: Triplets, same_last_word: bool = False) -> int:
    """Count the gold triplets that match a different predicted triplet each.

    Two triplets match if each part shares a stem with its counterpart, apart from articles and forms of "be".

    Args:
        predicted: The predicted path.
        gold: The gold path.
        same_last_word: Whether subjects and objects must share their last word, so that "fire truck" does not match
            "fire hydrant".

    Returns:
        The size of the largest one-to-one assignment.
    """
    if not (predicted and gold):
        return 0
    matches = [[_has_shared_stems(expected, actual, same_last_word) for actual in predicted] for expected in gold]
    return _count_assigned_matches(matches)


def count_triplets(predicted: Triplets, gold: Triplets, is_caption: bool) -> tuple[int, int, int]:
    """Count one sample's triplets for `compute_triplet_scores`.

    Args:
        predicted: The predicted path.
        gold: The gold path.
        is_caption: Whether the source is a caption. A caption names each object, so last words must match.

    Returns:
        The numbers of matched, predicted and gold triplets.
    """
    return count_matched_triplets(predicted, gold, same_last_word=is_caption), len(predicted), len(gold)


def compute_triplet_scores(counts: Iterable[tuple[int, int, int]]) -> dict[str, float]:
    """Compute micro-averaged scores.

    Args:
        counts: The result of `count_triplets` for each sample.

    Returns:
        `triplet_f1`, `triplet_precision` and `triplet_recall`, from 0 to 100.
    """
    matched, predicted, gold = (sum(column) for column in zip((0, 0, 0), *counts, strict=True))
    return {
        "triplet_f1": 200 * matched / (predicted + gold) if predicted + gold else 100.0,
        "triplet_precision": 100 * matched / predicted if predicted else 100.0,
        "triplet_recall": 100 * matched / gold if gold else 100.0,
    }


def _count_assigned_matches(matches: list[list[bool]]) -> int:
    rows, columns = linear_sum_assignment(matches, maximize=True)
    return sum(matches[row][column] for row, column in zip(rows, columns, strict=True))


def _has_shared_stems(first: Sequence[str], second: Sequence[str], same_last_word: bool) -> bool:
    for index, (first_part, second_part) in enumerate(zip(first, second, strict=True)):
        start = -1 if same_last_word and index != _RELATION_INDEX else 0
        if set(_get_content_stems(first_part)[start:]).isdisjoint(_get_content_stems(second_part)[start:]):
            return False
    return True


def _get_content_stems(part: str) -> list[str]:
    """Return the stems without forms of "be", unless the part has no other word."""
    return [stem for stem in stem_phrase(part) if stem not in BE_FORMS] or [stem_word(part)]


def _count_equal_parts(first: Sequence[str], second: Sequence[str]) -> int:
    part_pairs = zip(first, second, strict=True)
    return sum(normalize_phrase(first_part) == normalize_phrase(second_part) for first_part, second_part in part_pairs)
