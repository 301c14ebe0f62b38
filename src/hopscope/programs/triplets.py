"""The second step of KtPrompt: extract the knowledge triplets of a caption."""

from collections.abc import Sequence

import dspy

from hopscope.heuristics.guides.triplets import TripletGuide
from hopscope.heuristics.nearest import Nearest
from hopscope.predict.guide import Guide
from hopscope.predict.method import Method
from hopscope.predict.predictor import Predictor
from hopscope.programs.bank import Demonstration, built_in_bank
from hopscope.signatures.path_extraction import FindTriplets


class ExtractTriplets(Method):
    """Extracts (subject, relation, object) triplets from a caption.

    Args:
        bank: The demos to retrieve from. By default, the built-in bank.
        shots: The number of demos that each call is shown.
        guide: The guide of the triplet list, or None for none.
    """

    def __init__(
        self, bank: Sequence[Demonstration] | None = None, shots: int = 6, guide: Guide | None = TripletGuide()
    ) -> None:
        super().__init__()
        demos = [
            {"caption": demo.caption, "triplets": list(demo.triplets)}
            for demo in (built_in_bank() if bank is None else bank)
        ]
        nearest = Nearest(demos, shots, by=["caption"], is_built_in=bank is None)
        self.predict = Predictor(FindTriplets, role="llm", nearest=nearest, guide=guide)

    def forward(self, caption: str) -> dspy.Prediction:
        """Return a prediction with the `triplets` of `caption`."""
        return self.predict(caption=caption)
