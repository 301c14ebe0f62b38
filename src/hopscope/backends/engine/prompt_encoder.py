"""Encode a prompt as the token sequence that the radix cache indexes, and tokens as the language model's inputs.

A token is a vocabulary id or, for an image token, a tuple of the image's key and an index into its embeddings. Equal
tokens therefore have equal embeddings.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, groupby, takewhile
from operator import itemgetter
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from hopscope.backends.engine.chat_template import DEFAULT_TEMPLATE_OPTIONS, TemplateOptions
from hopscope.backends.engine.devices import copy_to_device
from hopscope.backends.engine.image_encoder import EncodedImage, ImageEncoder, ImageInput
from hopscope.backends.engine.prompt_processor import PromptProcessor
from hopscope.backends.generation import GenerationRequest
from hopscope.data.image_loader import create_probe_image
from hopscope.errors import InputError

_MULTIMODAL_ROPE_AXES = 3


@dataclass
class EncodedPrompt:
    """A prompt with its images expanded.

    Attributes:
        positions: The position of each token. Under multimodal RoPE all tokens of an image have the image's first
            position, to which its `position_offsets` are added later.
        images: The images that `tokens` refer to, by key.
    """

    tokens: list[Hashable] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    images: dict[str, EncodedImage] = field(default_factory=dict)
    next_position: int = 0

    def append_tokens(self, tokens: Collection[Hashable], position_count: int | None = None) -> None:
        """Append `tokens`, which take one position each unless they are an image with a `position_count`."""
        start = self.next_position
        self.next_position += position_count or len(tokens)
        self.positions += [start] * len(tokens) if position_count else range(start, self.next_position)
        self.tokens += tokens


def is_image_token(token: Hashable) -> bool:
    """Return whether `token` refers to an image embedding rather than to the vocabulary."""
    return type(token) is tuple


class PromptEncoder:
    """Merges text and image embeddings as the model's own `forward` does.

    Args:
        model: A transformers model.
        processor: Its prompt processor.
        image_encoder: The source of its image embeddings.
    """

    def __init__(self, model: Any, processor: PromptProcessor, image_encoder: ImageEncoder) -> None:
        self.image_encoder = image_encoder
        self._processor = processor
        self._embedding_layer = model.get_input_embeddings()
        self._image_tokens: WeakKeyDictionary[EncodedImage, list[Hashable]] = WeakKeyDictionary()

    def tokenize(self, request: GenerationRequest, options: TemplateOptions = DEFAULT_TEMPLATE_OPTIONS) -> list[int]:
        """Tokenize a request's prompt.

        Args:
            request: Its turns are the prompt.
            options: The reasoning switch and suffix.

        Returns:
            The token ids, with one placeholder for each image.

        Raises:
            InputError: If the chat template omits an image.
        """
        image_count = len(request.images)
        if not image_count:
            return self._processor.tokenize_prompt(request.turns, options)
        token_ids = self._processor.tokenize_prompt(request.turns, options, self._image_margins)
        placeholder_count = token_ids.count(self._placeholder_id)
        if placeholder_count < image_count:
            raise InputError(f"the prompt has {image_count} images, but the chat template rendered {placeholder_count}")
        return token_ids

    def encode_prompt(self, token_ids: list[int], images: Sequence[ImageInput], token_budget: int = 0) -> EncodedPrompt:
        """Encode the images of a prompt, and replace each placeholder with its image's tokens.

        Args:
            token_ids: The output of `tokenize`.
            images: The prompt's images, in order.
            token_budget: Passed to `ImageEncoder.encode_image`.

        Returns:
            The expanded prompt.
        """
        prompt = EncodedPrompt()
        start = 0
        for image_input in images:
            placeholder_index = token_ids.index(self._placeholder_id, start)
            image_key = image_input.image.digest + ("+" if image_input.is_multi_image else "")
            encoded = self.image_encoder.encode_image(image_input, token_budget)
            prompt.images[image_key] = encoded
            prompt.append_tokens(token_ids[start:placeholder_index])
            prompt.append_tokens(self._get_image_tokens(image_key, encoded), encoded.position_count)
            start = placeholder_index + 1
        prompt.append_tokens(token_ids[start:])
        return prompt

    def encode_known_prefix(self, token_ids: list[int], images: Sequence[ImageInput]) -> list[Hashable]:
        """Return the tokens of `encode_prompt`, up to the first image whose embeddings are not in memory."""
        known_images = list(takewhile(self.image_encoder.is_in_memory, images))
        if len(known_images) < len(images):
            placeholder_indices = [index for index, token in enumerate(token_ids) if token == self._placeholder_id]
            token_ids = token_ids[: placeholder_indices[len(known_images)]]
        return self.encode_prompt(token_ids, known_images).tokens

    def build_model_inputs(
        self, tokens: list[Any], positions: list[int], images: Mapping[str, EncodedImage]
    ) -> dict[str, Any]:
        """Build the keyword arguments of the language model's `forward`.

        Args:
            tokens: Text and image tokens, packed into one sequence.
            positions: The position of each token.
            images: The images that `tokens` refer to, by key.

        Returns:
            `inputs_embeds` and `position_ids`, and the DeepStack inputs if the model has them.
        """
        device = self._embedding_layer.weight.device
        token_ids = np.array([-1 if is_image_token(token) else token for token in tokens])
        embeddings = self._embedding_layer(copy_to_device(token_ids.clip(0), device))
        has_multimodal_rope = self.image_encoder.get_rope_index is not None
        position_ids = np.array([[positions]] * _MULTIMODAL_ROPE_AXES if has_multimodal_rope else [positions])
        inputs: dict[str, Any] = {}
        image_rows = np.flatnonzero(token_ids < 0)
        if len(image_rows):
            image_embeddings = []
            position_offsets = []
            for image_key, run in groupby([tokens[row] for row in image_rows.tolist()], key=itemgetter(0)):
                image = images[image_key]
                indices = np.array([index for _, index in run])
                selected = image.embeddings[copy_to_device(indices, image.embeddings.device)]
                image_embeddings.append(selected.to(embeddings))
                if image.position_offsets is not None:
                    position_offsets.append(image.position_offsets.numpy()[indices])
            input_level, *deepstack_levels = torch.cat(image_embeddings).unbind(1)
            embeddings[copy_to_device(image_rows, device)] = input_level
            if position_offsets:
                position_ids[:, 0, image_rows] += np.concatenate(position_offsets).T
            if deepstack_levels:
                inputs["visual_pos_masks"] = copy_to_device(token_ids[None] < 0, device)
                inputs["deepstack_visual_embeds"] = deepstack_levels
        return inputs | {"inputs_embeds": embeddings[None], "position_ids": copy_to_device(position_ids, device)}

    @cached_property
    def _placeholder_id(self) -> int:
        return self._processor.tokenizer.convert_tokens_to_ids(str(self._processor.hf_processor.image_token))

    @cached_property
    def _image_margins(self) -> tuple[str, str]:
        """The whitespace that the processor puts before and after an image. It may merge with adjacent text."""
        token_ids = self._processor.process_images([create_probe_image()])["input_ids"][0]
        text = self._processor.tokenizer.decode(token_ids)
        return text[: len(text) - len(text.lstrip())], text[len(text.rstrip()) :]

    def _get_image_tokens(self, image_key: str, image: EncodedImage) -> list[Hashable]:
        """Return the image's tokens without `_image_margins`, which are tokenized with the text."""
        if image not in self._image_tokens:
            token_ids = image.token_ids.tolist()
            for end in (0, -1):
                while self._processor.tokenizer.decode(token_ids[end]).isspace():
                    del token_ids[end]
            indices = count()
            self._image_tokens[image] = [
                (image_key, next(indices)) if token_id == self.image_encoder.image_token_id else token_id
                for token_id in token_ids
            ]
        return self._image_tokens[image]
