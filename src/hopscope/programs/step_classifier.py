"""Classify a reasoning step as visual or beyond-visual, by grounding its keywords in the image."""

import dspy

from hopscope.core.paths import ReasoningStep
from hopscope.grounding.protocol import Grounder, get_current_grounder
from hopscope.heuristics.guides.keywords import KindGuide
from hopscope.predict.guide import Guide
from hopscope.predict.method import Method
from hopscope.programs.keywords import ExtractKeywords, build_keyword_classifier


class ClassifyStep(Method):
    """Classifies a step as visual if all of its keywords are found in the image (II-MMR, section 2.2).

    A concept, such as "safety" or "winter", counts as not found. It is not passed to the grounder, since a VLM confirms
    any concept that the scene suggests.

    Args:
        grounder: By default, the grounder of the config.
        guide: The guide that tells objects from concepts, or None for none.
    """

    def __init__(self, grounder: Grounder | None = None, guide: Guide | None = KindGuide()) -> None:
        super().__init__()
        self.grounder = grounder
        self.keywords = ExtractKeywords()
        self.sort = build_keyword_classifier(guide)

    def forward(self, image: dspy.Image, step: ReasoningStep) -> dspy.Prediction:
        """Classify one step.

        Args:
            image: The image that the step is about.
            step: A sentence or a triplet.

        Returns:
            A prediction with `type`, `keywords`, `ideas` (the concepts), `not_found`, and the `boxes` of the rest.
        """
        keywords = self.keywords(step=step).keywords
        object_keywords = [keyword for keyword in keywords if self.sort(keyword=keyword).kind == "object"]
        grounder = self.grounder or get_current_grounder()
        groundings = [grounding for grounding in grounder.ground(image, object_keywords) if grounding.found]
        grounded_keywords = {grounding.phrase for grounding in groundings}
        not_found = [keyword for keyword in keywords if keyword not in grounded_keywords]
        return dspy.Prediction(
            type="beyond-visual" if not_found else "visual",
            keywords=keywords,
            ideas=[keyword for keyword in keywords if keyword not in object_keywords],
            not_found=not_found,
            boxes=[{"name": grounding.phrase, "box": box} for grounding in groundings for box in grounding.boxes],
        )
