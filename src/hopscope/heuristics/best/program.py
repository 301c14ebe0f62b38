"""The `best` program: answer directly if the model is confident, and otherwise ask it simpler questions."""

import math
from typing import ClassVar

import dspy

from hopscope.errors import RequestError
from hopscope.heuristics.best.answer_options import (
    list_common_answers,
    parse_scale_question,
    parse_shared_property_question,
    parse_side_question,
)
from hopscope.heuristics.best.claim_verifier import ClaimVerifier
from hopscope.heuristics.best.claims import ComparisonClaim, Decomposition, decompose_question
from hopscope.heuristics.english.properties import VALUES_BY_PROPERTY
from hopscope.heuristics.image_references import verbalize_image_placeholders
from hopscope.heuristics.response_matching import get_confidence
from hopscope.predict.method import Method, build_prediction
from hopscope.signatures.answering import Images
from hopscope.signatures.choices import get_option_labels
from hopscope.signatures.option_scoring import BriefAnswer, ChooseLetter


class Best(Method):
    """A strategy for weak models, which decomposes low-confidence questions by rules for English.

    A yes/no or left/right question becomes claims for the `ClaimVerifier`. For any other question, the model's answer
    is scored against the common answers to such a question.

    Args:
        reluctance: The log-odds added to "yes", except for an object's presence, to correct the model's bias toward
            "no". The default was tuned for SmolVLM-500M; use 0 for a well-calibrated model.
        sure: The probability from which the model's own answer is returned.
        doubtful: The probability below which an open answer is scored against the common answers.
    """

    # The grid that `optimize --optimizer constants` searches.
    CONSTANTS: ClassVar = {"reluctance": [0.0, 1.0, 2.0, 3.0], "sure": [0.6, 0.7, 0.8], "doubtful": [0.0, 0.3, 0.5]}

    def __init__(self, reluctance: float = 2.0, sure: float = 0.8, doubtful: float = 0.5) -> None:
        super().__init__()
        self.reluctance = reluctance
        self.sure = sure
        self.doubtful = doubtful
        self.predict = dspy.Predict(BriefAnswer)
        self.choose = dspy.Predict(ChooseLetter)
        self.judge = ClaimVerifier()  # saved programs store this attribute name

    def forward(self, image: Images, question: str, choices: list[str] | None = None) -> dspy.Prediction:
        """Answer one question.

        Args:
            image: The image. With several images or none, the question is not decomposed.
            question: The question, which may have `<image N>` placeholders.
            choices: The options of a multiple-choice question, which is not decomposed.

        Returns:
            A prediction with `answer`, `logprob` and `path`: the simpler questions, each with its answer.
        """
        if choices:
            return self._answer_multiple_choice(image, question, choices)
        if not isinstance(image, dspy.Image):
            prediction = self.predict(image=image, question=question)
            return build_prediction(prediction.answer, prediction.get("logprob"), path=[])

        text = verbalize_image_placeholders(question)
        decomposition = decompose_question(text)
        if decomposition:
            return self._answer_binary(image, question, decomposition, ("yes", "no"))
        side_claim = parse_side_question(text)
        if side_claim:
            return self._answer_binary(image, question, Decomposition([side_claim]), ("left", "right"))

        prediction = self.predict(image=image, question=question)
        if get_confidence(prediction) < min(self.doubtful, self.sure) and " or " not in text:
            revised = self._revise_open_answer(image, text, prediction.answer.lower().rstrip("."))
            if revised:
                return revised
        return build_prediction(prediction.answer, prediction.get("logprob"), path=[])

    def _answer_multiple_choice(self, image: Images, question: str, choices: list[str]) -> dspy.Prediction:
        prediction = self.choose(image=image, question=question, choices=choices)
        choices_by_label = dict(zip(get_option_labels(len(choices)), choices, strict=True))
        label = prediction.letter.strip().rstrip(".").upper()  # an external LM is unconstrained, and may write "b."
        if label not in choices_by_label:
            raise RequestError(f"the model responded {prediction.letter[:80]!r}, which is not the letter of a choice")
        return build_prediction(choices_by_label[label], prediction.get("logprob"), path=[])

    def _answer_binary(
        self, image: dspy.Image, question: str, decomposition: Decomposition, answers: tuple[str, str]
    ) -> dspy.Prediction:
        probabilities = self.judge.score_options(image, question, answers)
        answer = max(probabilities, key=probabilities.__getitem__)
        if probabilities[answer] >= self.sure:
            return build_prediction(answer, math.log(probabilities[answer]), path=[])
        return self._answer_from_claims(image, decomposition, answers)

    def _revise_open_answer(self, image: dspy.Image, question: str, model_answer: str) -> dspy.Prediction | None:
        """Return a replacement for a low-confidence answer, or None to keep it."""
        scale_claim = parse_scale_question(question)
        if scale_claim:
            answers = (scale_claim.first, scale_claim.second)
            return self._answer_from_claims(image, Decomposition([scale_claim]), answers)
        entities = parse_shared_property_question(question)
        if entities:
            results = {
                name: self.judge(image=image, claim=ComparisonClaim(*entities, name, is_same=True))
                for name in VALUES_BY_PROPERTY
            }
            shared_property = max(results, key=lambda name: results[name].log_odds)
            return build_prediction(shared_property, None, path=results[shared_property].path)

        common_answers = list_common_answers(question)
        if not common_answers or model_answer in common_answers:
            return None
        options = [*common_answers, model_answer] if model_answer else common_answers
        probabilities = self.judge.score_options(image, question, options)
        if probabilities.get(model_answer, 0) >= self.doubtful:  # the list lacks the right answer, such as snow
            return None
        answer = max(common_answers, key=probabilities.__getitem__)
        return build_prediction(answer, math.log(probabilities[answer]), path=[])

    def _answer_from_claims(
        self, image: dspy.Image, decomposition: Decomposition, answers: tuple[str, str]
    ) -> dspy.Prediction:
        """Return the first of `answers` if the decomposition holds, and otherwise the second."""
        results = [
            self.judge(image=image, claim=claim, yes_bias=self.reluctance, confidence_threshold=self.sure)
            for claim in decomposition.claims
        ]
        scores = [result.log_odds for result in results]
        # The maximum or minimum of noisy scores is biased outward, and more so for more scores.
        correction = math.log(len(scores))
        log_odds = max(scores) - correction if decomposition.is_disjunction else min(scores) + correction
        return build_prediction(
            answer=answers[0] if log_odds > 0 else answers[1],
            logprob=-math.log1p(math.exp(-abs(log_odds))),
            path=[step for result in results for step in result.path],
        )
