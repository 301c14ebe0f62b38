"""Run GLIP as a detector: preprocess the image, pack phrases into captions, and select boxes from the output."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import safetensors.torch
import torch
import transformers
from PIL import Image
from torch import Tensor
from torchvision.ops import batched_nms
from torchvision.transforms.functional import normalize, pil_to_tensor

from hopscope.backends.checkpoint import Checkpoint
from hopscope.backends.disk_cache import DiskCache, compute_fingerprint
from hopscope.backends.hub import download_snapshot
from hopscope.data.image_loader import LazyImage
from hopscope.errors import InputError
from hopscope.grounding.detections import MAX_IMAGE_EDGE, Detection
from hopscope.grounding.glip.network import GlipOutput
from hopscope.grounding.glip.weights import load_glip

TOKENIZER = "google-bert/bert-base-uncased"
_MAX_CAPTION_TOKENS = 256
_MAX_PHRASE_TOKENS = _MAX_CAPTION_TOKENS - 2  # without [CLS] and [SEP]
_SHORT_EDGE = 800
_SIZE_DIVISOR = 32
_BGR_MEAN = [103.530, 116.280, 123.675]
_BGR_STD = [57.375, 57.120, 58.395]
_MIN_PHRASE_SCORE = 0.05
_MAX_CANDIDATES_PER_LEVEL = 1000
_NMS_IOU_THRESHOLD = 0.6
_MAX_BOXES = 100
_PYRAMID_CACHE_SIZE_MB = 2048

ImageSize = tuple[int, int]  # width and height in pixels, after resizing and before padding


class TokenizedCaption(NamedTuple):
    """Several `phrases` joined as "cat. red car", with the `token_ids` and each phrase's span in them."""

    phrases: list[str]
    token_ids: list[int]
    spans: list[slice]


class GlipDetector:
    """A `DetectionModel` that caches each image's feature pyramid on disk, so new phrases run only BERT and the head.

    Args:
        checkpoint: One of Microsoft's checkpoint files, with the device and dtype to use.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._model = load_glip(checkpoint.path).to(checkpoint.device, getattr(torch, checkpoint.dtype))
        tokenizer_directory = download_snapshot(TOKENIZER, None, "*.json", "*.txt")
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_directory, split_special_tokens=True)
        self._checkpoint_key = checkpoint.compute_cache_key()
        self._pyramid_cache = DiskCache("pyramids", _PYRAMID_CACHE_SIZE_MB)

    @torch.inference_mode()
    def detect_objects(self, image: LazyImage, phrases: list[str]) -> list[Detection]:
        """Detect `phrases` in `image`. See `DetectionModel.detect_objects`."""
        levels, image_size = self._get_pyramid(image)
        detections = []
        for caption in tokenize_captions(self._tokenizer, phrases):
            output = self._model(levels, torch.tensor(caption.token_ids, device=levels[0].device))
            phrase_indices, scores, boxes = select_boxes(output, caption.spans, image_size)
            normalized_boxes = boxes / boxes.new_tensor(image_size * 2)
            for index, score, box in zip(phrase_indices, scores.tolist(), normalized_boxes.tolist(), strict=True):
                detections.append(Detection(caption.phrases[index], score, box))
        return detections

    def _get_pyramid(self, image: LazyImage) -> tuple[list[Tensor], ImageSize]:
        key = compute_fingerprint(self._checkpoint_key, image.digest)
        parameter = self._model.bias0  # for its device and dtype
        serialized = self._pyramid_cache.get(key)
        if serialized is None:
            pixels, image_size = preprocess_image(image.load(MAX_IMAGE_EDGE))
            levels = self._model.compute_pyramid(pixels.to(parameter))
            tensors = {str(index): level.contiguous().cpu() for index, level in enumerate(levels)}
            serialized = safetensors.torch.save(tensors | {"size": torch.tensor(image_size)})
            self._pyramid_cache.put(key, serialized)
        tensors = safetensors.torch.load(serialized)
        width, height = tensors.pop("size").tolist()
        return [tensors[name].to(parameter) for name in sorted(tensors)], (width, height)


def preprocess_image(image: Image.Image) -> tuple[Tensor, ImageSize]:
    """Resize, normalize and pad an image as GLIP expects.

    Args:
        image: An RGB image.

    Returns:
        A BGR tensor of the shape (1, 3, height, width), and the size of the image in it, without the padding.
    """
    scale = min(_SHORT_EDGE / min(image.size), MAX_IMAGE_EDGE / max(image.size))
    width, height = (max(1, int(edge * scale + 1e-6)) for edge in image.size)
    resized = image.resize((width, height), Image.Resampling.BILINEAR)
    pixels = normalize(pil_to_tensor(resized).flip(0).float(), _BGR_MEAN, _BGR_STD)
    padded = torch.nn.functional.pad(pixels, (0, -width % _SIZE_DIVISOR, 0, -height % _SIZE_DIVISOR))
    return padded[None], (width, height)


def tokenize_captions(tokenizer: Any, phrases: Sequence[str]) -> Iterator[TokenizedCaption]:
    """Pack phrases, in order, into captions of at most 256 tokens.

    Args:
        tokenizer: BERT's tokenizer.
        phrases: The phrases. None is split across captions.

    Yields:
        Each caption.

    Raises:
        InputError: If a phrase has no tokens, or too many for one caption.
    """
    period_id = tokenizer.convert_tokens_to_ids(".")
    caption = TokenizedCaption([], [tokenizer.cls_token_id], [])
    for phrase in phrases:
        phrase_ids = tokenizer(phrase, add_special_tokens=False)["input_ids"]
        if not 0 < len(phrase_ids) <= _MAX_PHRASE_TOKENS:
            raise InputError(
                f"phrase {phrase[:40]!r} has {len(phrase_ids)} tokens, but GLIP accepts 1 to {_MAX_PHRASE_TOKENS}"
            )
        if len(caption.token_ids) + len(phrase_ids) + 1 > _MAX_CAPTION_TOKENS:
            yield _terminate_caption(caption, tokenizer)
            caption = TokenizedCaption([], [tokenizer.cls_token_id], [])
        start = len(caption.token_ids)
        caption.phrases.append(phrase)
        caption.spans.append(slice(start, start + len(phrase_ids)))
        caption.token_ids.extend([*phrase_ids, period_id])
    if caption.phrases:
        yield _terminate_caption(caption, tokenizer)


def _terminate_caption(caption: TokenizedCaption, tokenizer: Any) -> TokenizedCaption:
    """Replace the final period with [SEP]."""
    return caption._replace(token_ids=[*caption.token_ids[:-1], tokenizer.sep_token_id])


def select_boxes(output: GlipOutput, spans: Sequence[slice], image_size: ImageSize) -> tuple[list[int], Tensor, Tensor]:
    """Score each anchor for each phrase, and apply non-maximum suppression.

    Args:
        output: The network's output for one caption.
        spans: The tokens of each phrase. A phrase's score is the mean over its tokens.
        image_size: The size to which boxes are clipped.

    Returns:
        The phrase index, score and pixel corners of each kept box, best first.
    """
    token_scores = output.logits.float().sigmoid()
    phrase_scores = torch.stack([token_scores[:, span].mean(1) for span in spans], dim=1)
    centerness = output.centerness.float().sigmoid()[:, None]
    scores = (phrase_scores * (phrase_scores > _MIN_PHRASE_SCORE) * centerness).sqrt()

    candidate_indices = []
    level_offset = 0
    for level_scores in scores.split(output.anchor_counts):
        top_scores, top_indices = level_scores.flatten().topk(min(_MAX_CANDIDATES_PER_LEVEL, level_scores.numel()))
        candidate_indices.append(top_indices[top_scores > 0] + level_offset)
        level_offset += level_scores.numel()
    anchor_indices, phrase_indices = torch.unravel_index(torch.cat(candidate_indices), scores.shape)
    scores = scores[anchor_indices, phrase_indices]
    boxes = output.boxes[anchor_indices].clamp(min=0).minimum(output.boxes.new_tensor(image_size * 2) - 1)
    boxes = boxes + boxes.new_tensor([0, 0, 1, 1])  # from inclusive to exclusive right and bottom coordinates
    kept = batched_nms(boxes, scores, phrase_indices, _NMS_IOU_THRESHOLD)

    # GLIP keeps the top 100 boxes. Also keep each phrase's best box, so that other phrases cannot displace it.
    best_rank_by_phrase: dict[int, int] = {}
    for rank, phrase_index in enumerate(phrase_indices[kept].tolist()):
        best_rank_by_phrase.setdefault(phrase_index, rank)
    kept = kept[sorted({*range(min(_MAX_BOXES, len(kept))), *best_rank_by_phrase.values()})]
    return phrase_indices[kept].tolist(), scores[kept], boxes[kept]
