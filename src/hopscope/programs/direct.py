"""The `direct` program: answer a question in one model call, with no reasoning steps."""

import dspy

from hopscope.predict.method import Method, build_prediction
from hopscope.predict.predictor import Predictor
from hopscope.signatures.answering import AnswerWithTaskPrompt, Images


class Direct(Method):
    """Answer in one call. A benchmark's question is asked with lmms-eval's prompt for it, so that scores compare.

    Example:
        >>> Direct()(image=ImageFile("cat.jpg"), question="What animal is this?").answer
        'Cat'
    """

    def __init__(self) -> None:
        super().__init__()
        self.predict = Predictor(AnswerWithTaskPrompt, role="answerer")

    def forward(self, image: Images, question: str, choices: list[str] | None = None) -> dspy.Prediction:
        """Answer one question.

        Args:
            image: One image, several, or None. `<image N>` in the question or a choice positions the Nth.
            question: The question. If it carries a task's prompt, that sets the text, token budget and answer format.
            choices: The options of a multiple-choice question.

        Returns:
            A prediction with `answer`, its `logprob` and an empty `path`. With `choices`, the answer is the chosen
            text, unless the task asks for a free-form response.
        """
        result = self.predict(image=image, question=question, choices=choices)
        return build_prediction(result.answer, result.get("logprob"), path=[])
