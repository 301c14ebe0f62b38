"""The `apcot` program: predict an answer, generate a rationale for it, then answer again."""

import dspy

from hopscope.heuristics.guides.rationale import RationaleGuide
from hopscope.predict.guide import Guide
from hopscope.predict.method import Method, build_prediction
from hopscope.predict.predictor import Predictor
from hopscope.signatures.answering import Answer, AnswerFromRationale, Images, ReasonFromAnswer


class ApCoT(Method):
    """Answer prediction-guided chain of thought (II-MMR, sections 2.1.2 and 2.3).

    The first answer is given to the model as a possible answer, which keeps the rationale on topic.

    Args:
        guide: The rule-based constraint on the rationale for small models, or None to disable it.
    """

    def __init__(self, guide: Guide | None = RationaleGuide()) -> None:
        super().__init__()
        self.guess = dspy.Predict(Answer)
        self.reason = Predictor(ReasonFromAnswer, guide=guide)
        self.conclude = Predictor(AnswerFromRationale, role="answerer")

    def forward(self, image: Images, question: str, choices: list[str] | None = None) -> dspy.Prediction:
        """Answer one question in three model calls.

        Args:
            image: The question's image, a list of images, or None.
            question: The question.
            choices: The options of a multiple-choice question.

        Returns:
            A prediction with `answer`, `logprob`, `first_answer` and `path`, the rationale's sentences.
        """
        inputs = {"image": image, "question": question, "choices": choices}
        first_answer = self.guess(**inputs).answer
        rationale = self.reason(**inputs, possible_answer=first_answer).rationale
        final = self.conclude(**inputs, rationale=rationale)
        return build_prediction(final.answer, final.get("logprob"), path=rationale, first_answer=first_answer)
