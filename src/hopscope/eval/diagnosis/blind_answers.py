"""Find the answers that are correct without the image more probably through a shortcut than through a guess."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from hopscope.core.diagnosis import Probe
from hopscope.core.sample import Sample
from hopscope.eval.statistics import compute_clustered_interval, group_by
from hopscope.heuristics.answer_equivalence import YES_AND_NO, has_alternatives
from hopscope.tasks.normalization import normalize_text


class BlindResult(NamedTuple):
    """A question, and its probe without the image."""

    sample: Sample
    probe: Probe

    @property
    def gold(self) -> str:
        return normalize_text(self.probe["gold"])

    @property
    def answer(self) -> str:
        return self.gold if self.probe["correct"] else normalize_text(self.probe["answer"])


def find_blind_shortcuts(results: Sequence[BlindResult]) -> set[str]:
    """Select the correct blind answers that guessing does not explain.

    Yes/no questions, questions with options, and open questions are tested apart. If a model guesses at the rate g and
    has the accuracy a, it knows the share (a - g) / (1 - g) of the answers. A group counts if that is over half of its
    correct answers, at the lower bound of a. Within it, an answer that is mostly wrong where it is given is a guess.

    Args:
        results: All blind probes of a run.

    Returns:
        The ids of the selected samples.
    """
    sample_ids: set[str] = set()
    for group in group_by(results, _get_answer_format).values():
        # The model sees no image, so equal questions are dependent, and questions on one image are not.
        accuracy, _ = compute_clustered_interval([(sample.question, probe["correct"]) for sample, probe in group])
        guess_rate = _estimate_guess_rate(group)
        if accuracy - guess_rate <= (1 - guess_rate) * accuracy / 2:
            continue
        for same_answers in group_by(group, lambda result: result.answer).values():
            correct_ids = [sample.id for sample, probe in same_answers if probe["correct"]]
            if 2 * len(correct_ids) > len(same_answers):
                sample_ids.update(correct_ids)
    return sample_ids


def _get_answer_format(result: BlindResult) -> str:
    if result.gold in YES_AND_NO:
        return "yes/no"
    return "options" if result.sample.choices or has_alternatives(result.sample.question) else "open"


def _estimate_guess_rate(group: Sequence[BlindResult]) -> float:
    """Return the accuracy of the same answers in a random order, or that of a random option if it is higher."""
    gold_counts = Counter(result.gold for result in group)
    shuffled_accuracy = fmean(gold_counts[result.answer] / len(group) for result in group)
    if _get_answer_format(group[0]) == "open":
        return shuffled_accuracy
    return max(shuffled_accuracy, fmean(1 / len(result.sample.choices or YES_AND_NO) for result in group))
