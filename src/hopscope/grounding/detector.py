"""Ground phrases with an object detector (GLIP, or a transformers model), and cache its detections on disk."""

import copy
import json
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import dspy

from hopscope.backends.checkpoint import Checkpoint
from hopscope.backends.concurrency import MODEL_LOCK
from hopscope.backends.disk_cache import DiskCache, compute_fingerprint
from hopscope.core.box import clip_box
from hopscope.data.image_file import to_lazy_image
from hopscope.data.image_loader import LazyImage
from hopscope.data.json_files import read_json
from hopscope.grounding.detections import Detection, DetectionModel
from hopscope.grounding.protocol import Grounding
from hopscope.heuristics.english.name_matching import find_matching_names

# By `model_type`. Each value is the default of that family's own post-processing or demo.
_ZERO_SHOT_THRESHOLDS = {"grounding-dino": 0.25, "mm-grounding-dino": 0.25, "owlv2": 0.1, "owlvit": 0.1, "glip": 0.5}
_CLOSED_SET_THRESHOLD = 0.1
_CACHE_SIZE_MB = 512

# COCO defines 91 class ids and some checkpoints name them all, but these have no training annotations.
_UNUSED_COCO_IDS = {"0", "12", "26", "29", "30", "45", "66", "68", "69", "71", "83"}


class DetectorGrounder:
    """A grounder backed by an object detector, which is loaded at the first cache miss.

    A zero-shot detector takes the phrases as queries. A closed-set detector runs once per image, and each phrase is
    matched to its class names.

    Args:
        checkpoint: A transformers model directory, or a GLIP checkpoint file.

    Attributes:
        labels: The class names of a closed-set detector. Empty for a zero-shot one.
        threshold: The minimum score of a box.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        is_glip = checkpoint.path.is_file()
        model_config: Any = {"model_type": "glip"} if is_glip else read_json(checkpoint.path / "config.json")
        self._checkpoint = checkpoint
        self._checkpoint_key = checkpoint.compute_cache_key()
        self._model_type = model_config.get("model_type")
        self._is_zero_shot = self._model_type in _ZERO_SHOT_THRESHOLDS
        self.labels = [] if self._is_zero_shot else _get_trained_labels(model_config.get("id2label", {}))
        self.threshold = _ZERO_SHOT_THRESHOLDS.get(self._model_type, _CLOSED_SET_THRESHOLD)
        self._cache = DiskCache("detections", _CACHE_SIZE_MB)
        self._cache_miss_lock = threading.Lock()
        # torch keeps a thread pool and kernel caches for each calling thread, so all inference runs on one.
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="hopscope-detector")
        self._get_model = cache(self._load_model)

    def __deepcopy__(self, memo: dict[int, Any]) -> "DetectorGrounder":
        return self

    def copy_with_threshold(self, threshold: float | None) -> "DetectorGrounder":
        """Create a grounder that shares this one's model and cache.

        Args:
            threshold: The copy's threshold, or None to keep the current one.

        Returns:
            The copy.
        """
        grounder = copy.copy(self)
        if threshold is not None:
            grounder.threshold = threshold
        return grounder

    def ground(self, image: dspy.Image, phrases: Sequence[str]) -> list[Grounding]:
        """Look for `phrases` in `image`. See `Grounder.ground`."""
        if self._is_zero_shot:
            label_sets = [{phrase} for phrase in phrases]
            queries = sorted(set(phrases))
        else:
            label_sets = [find_matching_names(phrase, self.labels) for phrase in phrases]
            queries = []
        detections = self._get_detections(to_lazy_image(image), queries) if any(label_sets) else []
        return [
            self._build_grounding(phrase, [detection for detection in detections if detection.label in labels])
            for phrase, labels in zip(phrases, label_sets, strict=True)
        ]

    def _build_grounding(self, phrase: str, detections: list[Detection]) -> Grounding:
        ranked = sorted(detections, key=lambda detection: (detection.score, detection.box), reverse=True)
        best_score = ranked[0].score if ranked else 0.0
        # A threshold low enough for a faint object would also pass weak duplicates of a clear object's box.
        min_score = max(self.threshold, best_score / 2)
        kept = [detection for detection in ranked if detection.score >= min_score]
        return Grounding(
            phrase=phrase,
            score=best_score,
            found=bool(kept),
            boxes=tuple(clip_box(*detection.box) for detection in kept),
            box_scores=tuple(detection.score for detection in kept),
        )

    def _get_detections(self, image: LazyImage, queries: list[str]) -> list[Detection]:
        key = compute_fingerprint(self._checkpoint_key, image.digest, queries)
        serialized = self._cache.get(key)
        if serialized is None:
            with self._cache_miss_lock:
                serialized = self._cache.get(key)  # another thread may have filled it in the meantime
                if serialized is None:
                    detections = self._executor.submit(self._run_model, image, queries).result()
                    serialized = json.dumps(detections).encode()
                    self._cache.put(key, serialized)
        return [Detection(*fields) for fields in json.loads(serialized)]

    def _run_model(self, image: LazyImage, queries: list[str]) -> list[Detection]:
        with MODEL_LOCK:
            return self._get_model().detect_objects(image, queries)

    def _load_model(self) -> DetectionModel:
        # These import torch, which a cache hit does not need.
        from hopscope.grounding.detector_models import ClosedSetDetector, GroundingDinoDetector, OwlDetector
        from hopscope.grounding.glip.detection import GlipDetector

        with self._checkpoint.wrap_load_errors(" as a detector"):
            match self._model_type:
                case "glip":
                    return GlipDetector(self._checkpoint)
                case "owlv2" | "owlvit":
                    return OwlDetector(self._checkpoint)
                case "grounding-dino" | "mm-grounding-dino":
                    return GroundingDinoDetector(self._checkpoint)
                case _:
                    return ClosedSetDetector(self._checkpoint)


def _get_trained_labels(label_by_id: dict[str, str]) -> list[str]:
    is_coco = label_by_id.get("1") == "person" and label_by_id.get("90") == "toothbrush"
    return [label for label_id, label in label_by_id.items() if not (is_coco and label_id in _UNUSED_COCO_IDS)]
