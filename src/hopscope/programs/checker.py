"""The `checker` program, which answers the questions that validate a generated question, and rates its fluency."""

import dspy

from hopscope.heuristics.guides.fluency import FluencyGuide
from hopscope.predict.guide import Guide
from hopscope.predict.method import Method, build_prediction
from hopscope.predict.predictor import Predictor
from hopscope.programs.bank import load_built_in_demos
from hopscope.signatures.answering import Images
from hopscope.signatures.option_scoring import BriefAnswer
from hopscope.signatures.question_generation import RateWording


class Checker(Method):
    """Answers the validation questions of `generate` and `expand`, with the model of the `checker` role.

    It can be tuned like any program that answers questions, and needs no log-probabilities.

    Args:
        guide: The guide of the fluency rating, or None for none.
    """

    def __init__(self, guide: Guide | None = FluencyGuide()) -> None:
        super().__init__()
        self.look = Predictor(BriefAnswer, role="checker")
        demos = [dspy.Example(**demo) for demo in load_built_in_demos("checker")]
        self.read = Predictor(RateWording, role="checker", demos=demos, guide=guide)

    def forward(self, image: Images, question: str) -> dspy.Prediction:
        """Return a prediction with a brief `answer` to `question`, and its `logprob`."""
        prediction = self.look(image=image, question=question)
        return build_prediction(prediction.answer, prediction.get("logprob"))

    def is_fluent(self, question: str) -> bool:
        """Return whether `question` is rated fluent and grammatical."""
        return self.read(wording=question).fluent
