"""Collate the inputs of several prompts into one padded batch, for transformers' `generate` and for training."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers.modeling_outputs import BaseModelOutputWithPooling

from hopscope.backends.engine.chat_template import DEFAULT_TEMPLATE_OPTIONS, TemplateOptions
from hopscope.backends.engine.devices import move_to_model
from hopscope.backends.engine.image_encoder import ImageEncoder
from hopscope.backends.engine.prompt_processor import PromptProcessor, is_per_token_input
from hopscope.backends.generation import GenerationRequest


@dataclass
class ModelInputs:
    """The inputs of one prompt. Its length is its number of tokens.

    Attributes:
        token_inputs: Tensors with one value per token.
        image_inputs: Tensors with one row per image or tile.
        image_embeddings: The cached embeddings of each image, if they replace its pixels.
    """

    token_inputs: dict[str, torch.Tensor]
    image_inputs: dict[str, torch.Tensor]
    image_embeddings: list[torch.Tensor]

    def __len__(self) -> int:
        return len(self.token_inputs["input_ids"])

    @property
    def batch_key(self) -> Hashable:
        """A value that is equal for prompts that can share a batch."""
        image_shapes = tuple((name, value.shape[1:]) for name, value in self.image_inputs.items())
        return tuple(self.token_inputs), image_shapes, bool(self.image_embeddings)

    def append_tokens(self, token_ids: Sequence[int]) -> None:
        """Append text tokens, with an attention mask of 1 and a token type of 0."""
        for name, values in self.token_inputs.items():
            appended = token_ids if name == "input_ids" else [int(name == "attention_mask")] * len(token_ids)
            self.token_inputs[name] = torch.cat([values, values.new_tensor(appended)])


@dataclass
class _ImageEncoderOutput(BaseModelOutputWithPooling):
    deepstack_features: Any = None


class InputBatcher:
    """Builds padded batches for one model.

    Args:
        model: A transformers model.
        processor: Its prompt processor.
        image_encoder: If it is given, the model receives cached image embeddings instead of pixels.
    """

    def __init__(self, model: Any, processor: PromptProcessor, image_encoder: ImageEncoder | None) -> None:
        self._model = model
        self._processor = processor
        self._image_encoder = image_encoder

    def build_inputs(
        self, request: GenerationRequest, options: TemplateOptions = DEFAULT_TEMPLATE_OPTIONS
    ) -> ModelInputs:
        """Process one request.

        Args:
            request: Its turns are the prompt.
            options: The reasoning switch and suffix.

        Returns:
            The unpadded inputs.
        """
        tensors = self._processor.build_tensors(request, options)
        token_inputs = {name: value[0] for name, value in tensors.items() if is_per_token_input(name)}
        image_inputs = {name: value for name, value in tensors.items() if name not in token_inputs}
        encoder = self._image_encoder
        if encoder is None:
            return ModelInputs(token_inputs, image_inputs, [])
        image_metadata = {name: value for name, value in image_inputs.items() if not name.startswith("pixel_")}
        embeddings = [encoder.encode_image(item).embeddings for item in encoder.build_image_inputs(request.images)]
        return ModelInputs(token_inputs, image_metadata, embeddings)

    def collate(self, rows: Sequence[ModelInputs], side: str) -> dict[str, Any]:
        """Pad and stack the inputs of several prompts.

        Args:
            rows: Inputs with the same `batch_key`.
            side: The padding side, `left` or `right`.

        Returns:
            The keyword arguments of the model's `forward`, on its device.
        """
        pad_token_id = self._processor.tokenizer.pad_token_id or 0
        tensors = {}
        for name in rows[0].token_inputs:
            padding_value = pad_token_id if name == "input_ids" else 0
            values = [row.token_inputs[name] for row in rows]
            tensors[name] = pad_sequence(values, batch_first=True, padding_value=padding_value, padding_side=side)
        for name in rows[0].image_inputs:
            tensors[name] = _concatenate_images([row.image_inputs[name] for row in rows])
        inputs: dict[str, Any] = move_to_model(tensors, self._model)
        embeddings = [image.to(self._model.device) for row in rows for image in row.image_embeddings]
        if embeddings:
            levels = zip(*(image.unbind(1) for image in embeddings), strict=True)
            input_level, *deepstack_levels = map(list, levels)
            output = _ImageEncoderOutput(pooler_output=input_level, deepstack_features=deepstack_levels or None)
            inputs["mm_encoder_outputs"] = {"image": output}
        return inputs

    def generate(self, rows: Sequence[ModelInputs], **options: Any) -> Any:
        """Call the model's `generate` with `options` on a left-padded batch of `rows`, and return its output."""
        return self._model.generate(**self.collate(rows, "left"), **options)


def _concatenate_images(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """Concatenate along the first dimension. Differing tile counts are padded with zeros, as processors do."""
    rows = [row for tensor in tensors for row in tensor]
    if len({row.shape for row in rows}) == 1:
        return torch.cat(list(tensors))
    return pad_sequence(rows, batch_first=True)
