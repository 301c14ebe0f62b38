"""The `cot` program: generate a rationale, then answer with the rationale in the prompt."""

import dspy

from hopscope.heuristics.guides.rationale import RationaleGuide
from hopscope.predict.guide import Guide
from hopscope.predict.method import Method, build_prediction
from hopscope.predict.predictor import Predictor
from hopscope.signatures.answering import AnswerFromRationale, Images, Reason


class CoT(Method):
    """Zero-shot chain of thought.

    Args:
        guide: The rule-based constraint on the rationale for small models, or None to disable it.
    """

    def __init__(self, guide: Guide | None = RationaleGuide()) -> None:
        super().__init__()
        self.reason = Predictor(Reason, guide=guide)
        self.conclude = Predictor(AnswerFromRationale, role="answerer")

    def forward(self, image: Images, question: str, choices: list[str] | None = None) -> dspy.Prediction:
        """Answer one question in two model calls.

        Args:
            image: The question's image, a list of images, or None.
            question: The question.
            choices: The options of a multiple-choice question.

        Returns:
            A prediction with `answer`, `logprob` and `path`, the rationale's sentences.
        """
        inputs = {"image": image, "question": question, "choices": choices}
        rationale = self.reason(**inputs).rationale
        final = self.conclude(**inputs, rationale=rationale)
        return build_prediction(final.answer, final.get("logprob"), path=rationale)
