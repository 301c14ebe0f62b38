"""Ground phrases by asking the VLM a yes/no question. It accepts any phrase, and returns no boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import dspy

from hopscope.backends.adapter import ConstrainedAdapter
from hopscope.backends.concurrency import parallel_map
from hopscope.grounding.protocol import Grounding
from hopscope.signatures.option_scoring import Verify


@dataclass(frozen=True)
class VlmGrounder:
    """Scores a phrase by the model's probability of "yes", normalized over "yes" and "no".

    Each phrase costs little once the image's prefix is cached.

    Attributes:
        lm: A vision-language model that provides log-probabilities.
        threshold: The minimum probability at which a phrase counts as found.
    """

    lm: dspy.LM
    threshold: float

    def ground(self, image: dspy.Image, phrases: Sequence[str]) -> list[Grounding]:
        """Look for `phrases` in `image`. See `Grounder.ground`."""
        unique_phrases = list(dict.fromkeys(phrases))
        probabilities = parallel_map(partial(self._score_phrase, image), unique_phrases)
        scores = dict(zip(unique_phrases, probabilities, strict=True))
        return [Grounding(phrase, scores[phrase], found=scores[phrase] >= self.threshold) for phrase in phrases]

    def _score_phrase(self, image: dspy.Image, phrase: str) -> float:
        inputs = {"image": image, "question": f"Is there any {phrase} in the image?", "options": ["yes", "no"]}
        outputs = ConstrainedAdapter()(self.lm, {"temperature": 0.0}, Verify, [], inputs)
        return outputs[0]["probabilities"]["yes"]
