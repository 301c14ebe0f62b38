"""Decide whether an answer means its gold answer, and whether a step is visual: by rules, and then by a judge."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from hopscope.core.paths import StepType
from hopscope.core.sample import Sample
from hopscope.core.steps import QuestionStep
from hopscope.errors import RequestError, find_hopscope_cause
from hopscope.heuristics.answer_equivalence import YES_AND_NO, has_alternatives, is_equivalent_answer
from hopscope.predict.predictor import Predictor
from hopscope.programs.answer_judge import JudgeAnswer
from hopscope.signatures.answering import ClassifyQuestion
from hopscope.tasks.extraction import UNPARSED, extract_answer
from hopscope.tasks.normalization import normalize_text
from hopscope.tasks.numbers import parse_number

logger = logging.getLogger(__name__)


@cache
def warn_once(message: str) -> None:
    """Log a warning that many questions can cause."""
    logger.warning("%s", message)


def matches_by_rule(sample: Sample, response: str) -> bool:
    """Tell whether `response` selects the gold choice of `sample`, or means one of its accepted answers."""
    extraction = extract_answer(response, sample)
    if sample.choices:
        return extraction.answer in sample.answers
    return extraction.status == "parsed" and any(
        is_equivalent_answer(extraction.answer, gold, sample.question) for gold in _list_accepted_answers(sample)
    )


class AnswerReviewer:
    """Reviews answers and steps. If the judge gives no verdict, the rules' result stands.

    Args:
        uses_judge: Whether the config's `judge` model, or else the VLM, decides what the rules can't.
    """

    def __init__(self, uses_judge: bool) -> None:
        self._uses_judge = uses_judge
        self._judge = JudgeAnswer()
        self._classify = Predictor(ClassifyQuestion, role="judge")

    def means_gold(self, sample: Sample, response: str) -> bool:
        """Tell whether `response` means a gold answer of `sample`, whatever its wording."""
        if matches_by_rule(sample, response):
            return True
        if self._uses_judge and _can_differ_in_wording(sample, response):
            gold_answers = _list_accepted_answers(sample)
            with _ignore_missing_verdict():
                return self._judge(question=sample.question, gold_answers=gold_answers, given_answer=response).correct
        return False

    def classify_step(self, step: QuestionStep) -> StepType:
        """Return the type of `step`. Without one, the judge gives it, and without a judge it is visual."""
        if step.type is None and self._uses_judge:
            with _ignore_missing_verdict():
                return self._classify(question=step.question, answer=step.answer).type
        return step.type or "visual"


@contextmanager
def _ignore_missing_verdict() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not isinstance(find_hopscope_cause(error), RequestError):
            raise
        warn_once("The judge gave no verdict on some answers or steps, so rules decided; see the calls in probes/")


def _list_accepted_answers(sample: Sample) -> list[str]:
    """Return the distinct gold answers. Where they are annotators' votes, a single vote is not enough."""
    vote_counts = Counter(sample.answers)
    min_vote_count = min(2, max(vote_counts.values()))
    return [answer for answer, count in vote_counts.items() if count >= min_vote_count]


def _can_differ_in_wording(sample: Sample, response: str) -> bool:
    """Return False if `response` is empty or is plainly another answer, so that the judge need not be called."""
    answer = normalize_text(response)
    gold = normalize_text(sample.answer or "")
    if sample.choices or not answer or response == UNPARSED or answer in YES_AND_NO:
        return False
    if has_alternatives(sample.question) and f" {answer} " in f" {normalize_text(sample.question)} ":
        return False
    return parse_number(answer) is None or parse_number(gold) is None
