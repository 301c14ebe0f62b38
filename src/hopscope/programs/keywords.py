"""Extract the keywords of a reasoning step, and classify a keyword as a physical object or an abstract concept."""

import dspy

from hopscope.core.paths import ReasoningStep
from hopscope.heuristics.english.word_lists import PRONOUNS
from hopscope.heuristics.guides.keywords import KeywordGuide
from hopscope.heuristics.nearest import Nearest
from hopscope.predict.guide import Guide
from hopscope.predict.method import Method
from hopscope.predict.predictor import Predictor
from hopscope.programs.bank import load_built_in_demos
from hopscope.signatures.path_extraction import FindKeywords, SortKeyword

_PERSON_PRONOUNS = PRONOUNS - {"it"}


class ExtractKeywords(Method):
    """Extracts the objects and concepts that a reasoning step mentions.

    Args:
        shots: The number of demos that each call is shown.
        guide: The guide of the keyword list, or None for none.
    """

    def __init__(self, shots: int = 4, guide: Guide | None = KeywordGuide()) -> None:
        super().__init__()
        nearest = Nearest(load_built_in_demos("keywords"), shots, by=["sentence"], is_built_in=True)
        self.predict = Predictor(FindKeywords, role="llm", nearest=nearest, guide=guide)

    def forward(self, step: ReasoningStep) -> dspy.Prediction:
        """Return a prediction with `keywords`. A triplet's are its subject and object, which takes no model call."""
        if isinstance(step, str):
            return self.predict(sentence=step)
        subject, _, object_ = step
        names = ("person" if name.lower() in _PERSON_PRONOUNS else name for name in (subject, object_))
        return dspy.Prediction(keywords=list(dict.fromkeys(names)))


def build_keyword_classifier(guide: Guide | None) -> Predictor:
    """Build a predictor from a `keyword` to its `kind`: "object", or "concept" if no image can show it."""
    demos = [dspy.Example(**demo) for demo in load_built_in_demos("keyword_kinds")]
    return Predictor(SortKeyword, role="llm", demos=demos, guide=guide)
