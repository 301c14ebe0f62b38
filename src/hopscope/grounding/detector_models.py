"""Run transformers' object detectors (closed-set, OWL and Grounding DINO), and convert their output to `Detection`s.

The zero-shot classes read the logits directly, because transformers' post-processing assigns each box to one phrase.
"""

from typing import Any

import torch
import transformers
from PIL import Image
from transformers.image_transforms import center_to_corners_format

from hopscope.backends.checkpoint import Checkpoint
from hopscope.backends.engine.devices import move_to_model
from hopscope.backends.engine.model_loader import load_weights
from hopscope.data.image_loader import LazyImage
from hopscope.errors import InputError
from hopscope.grounding.detections import MAX_IMAGE_EDGE, Detection

_MAX_BOXES_PER_PHRASE = 100
_PHRASES_PER_CAPTION = 16  # Grounding DINO accepts at most 256 tokens


class _TransformersDetector:
    """Loads a model and its processor, and runs the forward pass."""

    model_class = transformers.AutoModelForZeroShotObjectDetection
    processor_class = transformers.AutoProcessor

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.model = load_weights(self.model_class, checkpoint)
        self.processor = self.processor_class.from_pretrained(checkpoint.path, trust_remote_code=False)

    def _run_forward(self, inputs: Any) -> Any:
        with torch.inference_mode():
            outputs = self.model(**move_to_model(inputs, self.model))
        outputs.logits = outputs.logits.float().cpu()
        outputs.pred_boxes = outputs.pred_boxes.float().cpu()
        return outputs


class ClosedSetDetector(_TransformersDetector):
    """A detector with a fixed list of classes, such as DETR."""

    model_class = transformers.AutoModelForObjectDetection
    processor_class = transformers.AutoImageProcessor

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        # Without this, each convolution reorders its input and its output.
        self.model.to(memory_format=torch.channels_last)

    def detect_objects(self, image: LazyImage, phrases: list[str]) -> list[Detection]:
        """Detect all of the model's classes in `image`. See `DetectionModel.detect_objects`."""
        outputs = self._run_forward(self.processor(images=image.load(MAX_IMAGE_EDGE), return_tensors="pt"))
        (result,) = self.processor.post_process_object_detection(outputs, threshold=0.0, target_sizes=[(1, 1)])
        labels = [self.model.config.id2label[label_id] for label_id in result["labels"].tolist()]
        columns = zip(labels, result["scores"].tolist(), result["boxes"].tolist(), strict=True)
        return [Detection(label, score, box) for label, score, box in columns]


class OwlDetector(_TransformersDetector):
    """OWL-ViT or OWLv2, which encode each phrase separately."""

    def detect_objects(self, image: LazyImage, phrases: list[str]) -> list[Detection]:
        """Detect `phrases` in `image`. See `DetectionModel.detect_objects`."""
        pil_image = image.load(MAX_IMAGE_EDGE)
        inputs = self.processor(
            images=pil_image,
            text=[phrases],
            padding="max_length",
            truncation=True,
            max_length=self.model.config.text_config.max_position_embeddings,
            return_tensors="pt",
        )
        outputs = self._run_forward(inputs)
        boxes = center_to_corners_format(outputs.pred_boxes[0])
        if self.model.config.model_type == "owlv2":  # its processor pads the image to a square
            boxes = boxes * max(pil_image.size) / torch.tensor(pil_image.size * 2)
        return _select_top_detections(phrases, outputs.logits[0].sigmoid().T, boxes)


class GroundingDinoDetector(_TransformersDetector):
    """Grounding DINO or MM-Grounding-DINO, which encode the phrases as one period-separated caption."""

    def detect_objects(self, image: LazyImage, phrases: list[str]) -> list[Detection]:
        """Detect `phrases` in `image`. See `DetectionModel.detect_objects`."""
        pil_image = image.load(MAX_IMAGE_EDGE)
        detections = []
        for start in range(0, len(phrases), _PHRASES_PER_CAPTION):
            detections += self._detect_caption(pil_image, phrases[start : start + _PHRASES_PER_CAPTION])
        return detections

    def _detect_caption(self, image: Image.Image, phrases: list[str]) -> list[Detection]:
        segments = [phrase.lower().replace(".", " ").replace("?", " ") + ". " for phrase in phrases]
        inputs = self.processor(images=image, text="".join(segments).strip(), return_tensors="pt")
        token_ids = inputs["input_ids"][0]
        max_tokens = self.model.config.max_text_len
        if len(token_ids) > max_tokens:
            raise InputError(
                f"{len(phrases)} phrases, starting with {phrases[0][:40]!r}, have {len(token_ids)} tokens, "
                f"but the detector accepts at most {max_tokens}"
            )
        outputs = self._run_forward(inputs)

        is_period = token_ids == self.processor.tokenizer.convert_tokens_to_ids(".")
        phrase_indices = is_period.cumsum(0).masked_fill(is_period, -1)
        phrase_indices[0] = -1  # the start token
        token_scores = outputs.logits[0, :, : len(token_ids)].sigmoid()
        scores = torch.stack([(token_scores * (phrase_indices == index)).amax(1) for index in range(len(phrases))])
        return _select_top_detections(phrases, scores, center_to_corners_format(outputs.pred_boxes[0]))


def _select_top_detections(phrases: list[str], scores: torch.Tensor, boxes: torch.Tensor) -> list[Detection]:
    """Keep the best boxes of each phrase. `scores` has the shape (phrases, boxes)."""
    top_scores, top_indices = scores.topk(min(_MAX_BOXES_PER_PHRASE, len(boxes)))
    detections = []
    for phrase, phrase_scores, indices in zip(phrases, top_scores.tolist(), top_indices, strict=True):
        for score, box in zip(phrase_scores, boxes[indices].tolist(), strict=True):
            detections.append(Detection(phrase, score, box))
    return detections
