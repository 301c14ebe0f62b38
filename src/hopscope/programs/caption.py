"""The first step of KtPrompt: rewrite a question and its answer as one declarative caption."""

from collections.abc import Sequence

import dspy

from hopscope.heuristics.guides.caption import CaptionGuide
from hopscope.heuristics.nearest import Nearest
from hopscope.predict.guide import Guide
from hopscope.predict.method import Method
from hopscope.predict.predictor import Predictor
from hopscope.programs.bank import Demonstration, built_in_bank
from hopscope.signatures.path_extraction import WriteCaption


class Caption(Method):
    """Rewrites a question and its answer as a statement.

    Args:
        bank: The demos to retrieve from. By default, the built-in bank.
        shots: The number of demos that each call is shown.
        guide: The guide of the caption, or None for none.
    """

    def __init__(
        self, bank: Sequence[Demonstration] | None = None, shots: int = 4, guide: Guide | None = CaptionGuide()
    ) -> None:
        super().__init__()
        demos = [
            {"question": demo.question, "answer": demo.answer, "caption": demo.caption}
            for demo in (built_in_bank() if bank is None else bank)
            if demo.question and demo.answer
        ]
        nearest = Nearest(demos, shots, by=["question", "answer"], is_built_in=bank is None)
        self.predict = Predictor(WriteCaption, role="llm", nearest=nearest, guide=guide)

    def forward(self, question: str, answer: str) -> dspy.Prediction:
        """Return a prediction whose `caption` states `answer` in the words of `question`."""
        return self.predict(question=question, answer=answer)
