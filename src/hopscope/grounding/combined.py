"""The default grounder: an object detector for the classes that it was trained on, and the VLM for other phrases."""

from collections.abc import Sequence
from dataclasses import replace

import dspy

from hopscope.grounding.detector import DetectorGrounder
from hopscope.grounding.protocol import Grounder, Grounding
from hopscope.heuristics.english.name_matching import canonicalize_name


class CombinedGrounder:
    """Takes each phrase's score from the detector or the VLM, and all boxes from the detector.

    A detector knows "person" and "car", but not "young woman" or "red car". The VLM decides whether such a phrase is
    present, and if it is, the phrase gets the boxes of its class.

    Args:
        detector: The source of boxes, and of scores for its own classes.
        vlm: The source of scores for other phrases.

    Attributes:
        labels: The detector's class names.
    """

    def __init__(self, detector: DetectorGrounder, vlm: Grounder) -> None:
        self._detector = detector
        self._vlm = vlm
        self.labels = detector.labels
        self._canonical_labels = {canonicalize_name(label) for label in detector.labels}

    def ground(self, image: dspy.Image, phrases: Sequence[str]) -> list[Grounding]:
        """Look for `phrases` in `image`. See `Grounder.ground`."""
        vlm_phrases = [phrase for phrase in phrases if canonicalize_name(phrase) not in self._canonical_labels]
        results = dict(zip(vlm_phrases, self._vlm.ground(image, vlm_phrases), strict=True))
        detector_phrases = [phrase for phrase in phrases if phrase not in results or results[phrase].found]
        for detection in self._detector.ground(image, detector_phrases):
            scored = results.get(detection.phrase, detection)
            results[detection.phrase] = replace(scored, boxes=detection.boxes, box_scores=detection.box_scores)
        return [results[phrase] for phrase in phrases]
