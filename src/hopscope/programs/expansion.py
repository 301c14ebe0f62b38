"""The `expand` program: add a hop to a question by replacing its bridge entity with a description."""

import dspy

from hopscope.heuristics.guides.rewrite import RewriteGuide
from hopscope.predict.guide import Guide
from hopscope.predict.method import Method
from hopscope.predict.predictor import Predictor, build_sampling_config
from hopscope.programs.bank import load_built_in_demos
from hopscope.signatures.question_generation import AddHop


class ExpandQuestion(Method):
    """Rewrites a question so that it describes its bridge entity instead of naming it (II-MMR, section 4.5).

    Args:
        guide: The guide of the rewritten question, or None for none.
    """

    def __init__(self, guide: Guide | None = RewriteGuide()) -> None:
        super().__init__()
        demos = [dspy.Example(**demo) for demo in load_built_in_demos("expansion")]
        self.predict = Predictor(AddHop, role="llm", demos=demos, guide=guide)

    def forward(
        self, question: str, answer: str, captions: str, entity: str, seed: int | None = None
    ) -> dspy.Prediction:
        """Rewrite one question.

        Args:
            question: The original question.
            answer: Its answer, which the rewrite must keep.
            captions: A text that defines `entity`.
            entity: The noun phrase of `question` to replace.
            seed: The seed for sampling the wording, or None for greedy decoding.

        Returns:
            A prediction with `complex_question`.
        """
        return self.predict(
            original_question=question,
            short_answer=answer,
            captions=captions,
            bridge_entity=entity,
            config=build_sampling_config(seed),
        )
