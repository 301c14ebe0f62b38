"""Collate training examples into model inputs and target token ids."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.utils.rnn import pad_sequence

from hopscope.backends.engine.image_encoder import ImageEncoder
from hopscope.backends.engine.input_batcher import InputBatcher, ModelInputs
from hopscope.backends.engine.prompt_processor import PromptProcessor
from hopscope.training.records import TrainingExample

IGNORE_INDEX = -100  # The target that `cross_entropy` ignores.
_MAX_PADDING_TOKENS = 128  # This much padding costs about as much as another forward pass.

# The keyword arguments of one forward pass, and the target id for each of its last logits.
MicroBatch = tuple[dict[str, Any], torch.Tensor]


class _TokenizedExample(NamedTuple):
    prompt: ModelInputs
    completion_ids: list[int]


class LengthBucketCollator:
    """Split each batch into micro-batches of similar length, because a padding token costs as much as a real one.

    Args:
        model: The transformers model that is trained.
        processor: Tokenizes prompts and preprocesses images, as it does for inference.
        image_encoder: If given, the model receives cached image features instead of pixels.
    """

    def __init__(self, model: Any, processor: PromptProcessor, image_encoder: ImageEncoder | None) -> None:
        self._processor = processor
        self._batcher = InputBatcher(model, processor, image_encoder)
        self._is_encoder_decoder = model.config.is_encoder_decoder
        self._supports_logits_to_keep = "logits_to_keep" in inspect.signature(model.forward).parameters

    def __call__(self, examples: Sequence[TrainingExample]) -> dict[str, list[MicroBatch]]:
        """Collate one batch.

        Args:
            examples: The examples of one optimizer step.

        Returns:
            The micro-batches, under the key `micro_batches`.
        """
        tokenized = sorted(map(self._tokenize_example, examples), key=self._get_length, reverse=True)
        buckets = [[tokenized[0]]]
        padding_tokens = 0
        for example in tokenized[1:]:
            # The first example of a bucket is its longest. Lengths change only after all buckets are formed.
            padding_tokens += self._get_length(buckets[-1][0]) - self._get_length(example)
            if padding_tokens >= _MAX_PADDING_TOKENS:
                buckets.append([])
                padding_tokens = 0
            buckets[-1].append(example)
        return {"micro_batches": [self._collate_bucket(bucket) for bucket in buckets]}

    def _tokenize_example(self, example: TrainingExample) -> _TokenizedExample:
        prompt = self._batcher.build_inputs(example.request)
        return _TokenizedExample(prompt, self._processor.encode_completion(example.request.turns, example.completion))

    def _get_length(self, example: _TokenizedExample) -> int:
        """Return the length of the sequence that the decoder processes."""
        if self._is_encoder_decoder:
            return len(example.completion_ids)
        return len(example.prompt) + len(example.completion_ids)

    def _collate_bucket(self, bucket: Sequence[_TokenizedExample]) -> MicroBatch:
        prompts = [example.prompt for example in bucket]
        if self._is_encoder_decoder:
            targets = _pad_targets([example.completion_ids for example in bucket])
            return self._batcher.collate(prompts, "right") | {"labels": targets}, targets

        # Targets start at the last token of the shortest prompt, so earlier logits need not be computed.
        min_prompt_length = min(map(len, prompts))
        target_rows = []
        for prompt, completion_ids in bucket:
            target_rows.append([IGNORE_INDEX] * (len(prompt) - min_prompt_length) + completion_ids)
            prompt.append_tokens(completion_ids[:-1])
        targets = _pad_targets(target_rows)
        inputs = self._batcher.collate(prompts, "right")
        if self._supports_logits_to_keep:
            inputs["logits_to_keep"] = targets.shape[1]
        return inputs, targets


def _pad_targets(rows: Sequence[list[int]]) -> torch.Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=IGNORE_INDEX)
