"""The program behind the `judge` metric: a model decides whether an answer means the same as a gold answer."""

import dspy

from hopscope.predict.method import Method
from hopscope.predict.predictor import Predictor
from hopscope.programs.bank import load_built_in_demos
from hopscope.signatures.answering import CompareAnswers


class JudgeAnswer(Method):
    """Judge an answer with the config's `judge` model. No rule-based constraint (guide) restricts the verdict."""

    def __init__(self) -> None:
        super().__init__()
        demos = [dspy.Example(**demo) for demo in load_built_in_demos("answer_judge")]
        self.predict = Predictor(CompareAnswers, role="judge", demos=demos)

    def forward(self, question: str, gold_answers: list[str], given_answer: str) -> dspy.Prediction:
        """Compare an answer with the gold answers.

        Args:
            question: The question that was asked.
            gold_answers: The accepted answers.
            given_answer: The answer to judge.

        Returns:
            A prediction whose `correct` is the verdict.
        """
        return self.predict(question=question, gold_answers=gold_answers, given_answer=given_answer)
