"""Estimate the log-odds of a claim about an image, from the model's probabilities for simpler questions."""

import math
import re
from collections.abc import Sequence

import dspy
import numpy as np

from hopscope.backends.adapter import get_engine
from hopscope.data.image_file import mirror_image
from hopscope.errors import ModelError
from hopscope.heuristics.best.claims import (
    AlternativeClaim,
    AttributeClaim,
    Claim,
    ComparisonClaim,
    PresenceClaim,
    SideClaim,
    VerbatimClaim,
)
from hopscope.heuristics.english.properties import (
    ANTONYMS,
    PROPERTY_BY_VALUE,
    VALUES_BY_PROPERTY,
    build_property_question,
    normalize_attribute,
)
from hopscope.heuristics.english.words import select_copula
from hopscope.predict.method import Method
from hopscope.signatures.option_scoring import BriefAnswer, Pick, Verify
from hopscope.tasks.stemming import split_words

_CONFIDENT_LOG_ODDS = 3.0  # assigned when the model's confident open answer confirms or contradicts an attribute
_OPPOSITE_SIDE = {"left": "right", "right": "left"}


class ClaimVerifier(Method):
    """Scores a claim about an image.

    A small model's yes/no answers carry little information about attributes, positions and comparisons. Its open
    answers carry more, so such a claim becomes open questions, in variants whose biases cancel.
    """

    def __init__(self) -> None:
        super().__init__()
        self.verify = dspy.Predict(Verify)
        self.pick = dspy.Predict(Pick)
        self.describe = dspy.Predict(BriefAnswer)

    def forward(
        self, image: dspy.Image, claim: Claim, yes_bias: float = 0, confidence_threshold: float = 1
    ) -> dspy.Prediction:
        """Score one claim.

        Args:
            image: The image that the claim is about.
            claim: The claim.
            yes_bias: The log-odds added to a low-confidence `VerbatimClaim` (`Best`'s `reluctance`).
            confidence_threshold: The probability from which the model's own answer is accepted (`Best`'s `sure`).

        Returns:
            A prediction with the claim's `log_odds`, and a `path` of the questions asked, each with its answer.
        """
        scorer = _ClaimScorer(self, image, yes_bias, confidence_threshold)
        return dspy.Prediction(log_odds=scorer.score_claim(claim), path=scorer.path)

    def score_options(self, image: dspy.Image, question: str, options: Sequence[str]) -> dict[str, float]:
        """Return the probability of each of `options` as the answer to `question`.

        Raises:
            ModelError: If the model reports no log-probabilities.
        """
        predictor = self.verify if options == ("yes", "no") else self.pick
        prediction = predictor(image=image, question=question, options=list(options))
        if "probabilities" not in prediction:
            raise ModelError("the best program needs log-probabilities, and this model gives none; try direct")
        return prediction.probabilities


class _ClaimScorer:
    """Asks the questions for one claim, and records each with its most likely answer in `path`."""

    def __init__(
        self, verifier: ClaimVerifier, image: dspy.Image, yes_bias: float, confidence_threshold: float
    ) -> None:
        self._verifier = verifier
        self._image = image
        self._yes_bias = yes_bias
        self._confidence_threshold = confidence_threshold
        self.path: list[str] = []

    def score_claim(self, claim: Claim) -> float:
        match claim:
            case PresenceClaim(question):
                return self._score_yes(question)
            case VerbatimClaim(question):
                log_odds = self._score_yes(question)
                is_confident = _compute_sigmoid(abs(log_odds)) >= self._confidence_threshold
                return log_odds if is_confident else log_odds + self._yes_bias
            case AttributeClaim(entity, attribute):
                return self._score_attribute(entity, attribute)
            case AlternativeClaim(question_prefix, first, second):
                return self._score_alternatives(question_prefix, first, second)
            case SideClaim(entity, side, reference):
                log_odds = self._score_left(entity)
                if reference:
                    log_odds -= self._score_left(reference)
                return log_odds if side == "left" else -log_odds
            case ComparisonClaim(first_entity, second_entity, property_name, is_same):
                similarity = self._score_similarity(first_entity, second_entity, property_name)
                return similarity if is_same else -similarity

    def _score_yes(self, question: str) -> float:
        log_odds = self._compute_log_odds(self._image, question, "yes", "no")
        self.path.append(f"{question} {_compute_sigmoid(log_odds):.0%} yes")
        return log_odds

    def _score_alternatives(self, question_prefix: str, first: str, second: str) -> float:
        """Score `first` against `second` in both orders, since the model favors the one that is named first."""
        question = f"{question_prefix} {first} or {second}?"
        forward_log_odds = self._compute_log_odds(self._image, question, first, second)
        reverse_log_odds = self._compute_log_odds(self._image, f"{question_prefix} {second} or {first}?", first, second)
        log_odds = (forward_log_odds + reverse_log_odds) / 2
        self.path.append(f"{question} {first if log_odds > 0 else second}")
        return log_odds

    def _score_attribute(self, entity: str, attribute: str) -> float:
        question_prefix = f"{select_copula(entity).capitalize()} {entity}"
        if attribute in PROPERTY_BY_VALUE:
            return self._score_property_value(entity, PROPERTY_BY_VALUE[attribute], attribute)
        if attribute in ANTONYMS:
            return self._score_alternatives(question_prefix, attribute, ANTONYMS[attribute])
        return self.score_claim(VerbatimClaim(f"{question_prefix} {attribute}?"))

    def _score_property_value(self, entity: str, property_name: str, value: str) -> float:
        question = build_property_question(entity, property_name)
        prediction = self._verifier.describe(image=self._image, question=question)
        logprob = prediction.get("logprob")
        if logprob is not None and math.exp(logprob) >= self._confidence_threshold:
            answer = prediction.answer.lower().rstrip(".")  # it may be an unlisted value, such as snow
            self.path.append(f"{question} {answer}")
            is_confirmed = value in map(normalize_attribute, split_words(answer))
            return _CONFIDENT_LOG_ODDS if is_confirmed else -_CONFIDENT_LOG_ODDS
        probabilities = self._compute_value_distribution(entity, property_name)
        log_odds = math.log(probabilities[value] / (1 - probabilities[value]))
        if max(probabilities.values()) >= self._confidence_threshold:
            return log_odds
        # This shift puts the decision boundary at about twice the uniform probability.
        return log_odds + math.log(len(probabilities) / 2)

    def _score_similarity(self, first_entity: str, second_entity: str, property_name: str) -> float:
        """Return the cosine of the two value distributions, rescaled to [-1, 1]."""
        first = list(self._compute_value_distribution(first_entity, property_name).values())
        second = list(self._compute_value_distribution(second_entity, property_name).values())
        cosine = np.dot(first, second) / np.linalg.norm(first) / np.linalg.norm(second)
        return float(2 * cosine - 1)

    def _score_left(self, entity: str) -> float:
        """Ask about the image and its mirror image. Mirroring flips the true side, but not the model's word bias."""
        question = f"On which side of the image {select_copula(entity)} {entity}?"
        mirrored_question = re.sub(r"\b(left|right)\b", lambda match: _OPPOSITE_SIDE[match[0]], question)
        engine = get_engine(self._verifier.pick.lm or dspy.settings.lm)
        image_size = self._verifier.pick.config.get("image_size") or (engine.image_size if engine else None)
        mirrored_image = mirror_image(self._image, image_size)
        original_log_odds = self._compute_log_odds(self._image, question, "left", "right")
        mirrored_log_odds = self._compute_log_odds(mirrored_image, mirrored_question, "left", "right")
        log_odds = (original_log_odds - mirrored_log_odds) / 2
        self.path.append(f"{question} {'left' if log_odds > 0 else 'right'}")
        return log_odds

    def _compute_value_distribution(self, entity: str, property_name: str) -> dict[str, float]:
        question = build_property_question(entity, property_name)
        probabilities = self._verifier.score_options(self._image, question, VALUES_BY_PROPERTY[property_name])
        self.path.append(f"{question} {max(probabilities, key=probabilities.__getitem__)}")
        return probabilities

    def _compute_log_odds(self, image: dspy.Image, question: str, first: str, second: str) -> float:
        probabilities = self._verifier.score_options(image, question, (first, second))
        return math.log(probabilities[first] / probabilities[second])


def _compute_sigmoid(log_odds: float) -> float:
    return 1 / (1 + math.exp(-log_odds))
