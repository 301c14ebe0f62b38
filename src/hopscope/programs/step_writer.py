"""Write the single-hop steps of a freely written question, for a diagnosis. It sees the gold answer."""

from collections.abc import Sequence

import dspy

from hopscope.core.paths import Triplet
from hopscope.predict.method import Method
from hopscope.predict.predictor import Predictor
from hopscope.programs.bank import load_built_in_demos
from hopscope.programs.ktprompt import KtPrompt
from hopscope.signatures.answering import Images
from hopscope.signatures.decomposition import SplitIntoSteps


class WriteSteps(Method):
    """Extract a question's triplets with KtPrompt, and then write one question and answer for each hop."""

    def __init__(self) -> None:
        super().__init__()
        self.find_path = KtPrompt()
        demos = [dspy.Example(**demo) for demo in load_built_in_demos("step_writer")]
        self.write = Predictor(SplitIntoSteps, role="llm", demos=demos, max_tokens=1024)

    def forward(
        self,
        question: str,
        answer: str,
        image: Images = None,
        choices: list[str] | None = None,
        path: Sequence[Triplet] | None = None,
        explanation: str | None = None,
    ) -> dspy.Prediction:
        """Write the steps of one question.

        Args:
            question: The question.
            answer: Its gold answer.
            image: Its image, or None for a model that reads only text.
            choices: The options of a multiple-choice question.
            path: Its gold triplets, which replace KtPrompt's.
            explanation: The data set's rationale for the answer.

        Returns:
            A prediction with the triplets in `path`, and `steps`, a list of `WrittenStep`.
        """
        triplets = self.find_path(question=question, answer=answer).path if path is None else list(path)
        inputs = {"image": image, "question": question, "choices": choices, "answer": answer}
        steps = self.write(**inputs, explanation=explanation, knowledge=triplets or None).steps
        return dspy.Prediction(path=triplets, steps=steps)
