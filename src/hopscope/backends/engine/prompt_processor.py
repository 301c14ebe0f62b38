"""Convert chat turns into token ids and pixel tensors, with the model's own chat template and processor."""

import copy
import json
import re
import uuid
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import torch
from PIL import Image
from torchvision.transforms.v2.functional import pil_to_tensor
from transformers.image_utils import SizeDict

from hopscope.backends.checkpoint import TRAINING_INPUTS_FILE, TrainingInputs
from hopscope.backends.engine.chat_template import DEFAULT_TEMPLATE_OPTIONS, ChatTemplate, Parts, TemplateOptions
from hopscope.backends.generation import ChatTurn, GenerationRequest
from hopscope.data.image_loader import LazyImage, compute_tiled_edge
from hopscope.errors import ImageError, InputError

# Inserted inside each special token that occurs in message text. The prompt is split here and tokenized in segments,
# so that the special token is encoded as ordinary text.
_SEGMENT_BREAK = uuid.uuid4().hex


def is_per_token_input(input_name: str) -> bool:
    """Return whether the processor output named `input_name` has one value per token."""
    return input_name in ("input_ids", "attention_mask") or input_name.endswith("token_type_ids")


class PromptProcessor:
    """Builds the inputs of one model.

    Args:
        processor: A transformers processor or, for a text model, a tokenizer.
        image_size: The maximum length of an image's longest edge, or None for the processor's default.
        match_image_tiles: Whether a tiling processor gets each image at the nearest whole number of tiles.
    """

    def __init__(self, processor: Any, image_size: int | None = None, match_image_tiles: bool = False) -> None:
        self.hf_processor = processor
        self.tokenizer = getattr(processor, "tokenizer", processor)
        self.accepts_images = hasattr(processor, "image_processor")
        self.chat_template = ChatTemplate(processor, self.accepts_images)
        self._image_size = image_size
        is_tiling = self.accepts_images and hasattr(processor.image_processor, "max_image_size")
        self._match_image_tiles = match_image_tiles and is_tiling
        self._bos_token = self.tokenizer.bos_token
        self._backend_tokenizer = self.tokenizer.backend_tokenizer  # three times as fast as transformers' wrapper
        self._backend_tokenizer.no_truncation()
        self._backend_tokenizer.no_padding()
        added_tokens = [token.content for token in self.tokenizer.added_tokens_decoder.values()]
        special_tokens = [token for token in added_tokens if len(token.strip()) > 1] or [_SEGMENT_BREAK]
        self._special_token_start = re.compile(f"(?=(?:{'|'.join(map(re.escape, special_tokens))}))(.)", re.DOTALL)

    def copy_with_image_size(self, image_size: int) -> Self:
        """Return a shallow copy that limits the longest edge of images to `image_size`."""
        resized = copy.copy(self)
        resized._image_size = image_size
        resized._match_image_tiles = False
        return resized

    def escape_special_tokens(self, text: str) -> str:
        """Return `text` with a segment break inside each special token, so that it is tokenized as ordinary text."""
        return self._special_token_start.sub(rf"\g<1>{_SEGMENT_BREAK}", text)

    def render_segments(
        self, turns: Sequence[ChatTurn], options: TemplateOptions = DEFAULT_TEMPLATE_OPTIONS
    ) -> list[str]:
        """Apply the chat template.

        Args:
            turns: The conversation.
            options: The reasoning switch and suffix.

        Returns:
            The prompt, in segments that must be tokenized separately. There are several only if the turns contain a
            special token.

        Raises:
            InputError: If the turns have an image and the model takes none.
        """
        messages = [(role, self._convert_parts(parts)) for role, parts in turns]
        return self.chat_template.render(messages, options).split(_SEGMENT_BREAK)

    def tokenize_prompt(
        self,
        turns: Sequence[ChatTurn],
        options: TemplateOptions = DEFAULT_TEMPLATE_OPTIONS,
        image_margins: tuple[str, str] = ("", ""),
    ) -> list[int]:
        """Render and tokenize a conversation, without expanding its images.

        Args:
            turns: The conversation.
            options: The reasoning switch and suffix.
            image_margins: Text to insert before and after each image placeholder.

        Returns:
            The token ids, with one placeholder for each image.
        """
        segments = self.render_segments(turns, options)
        if any(image_margins):
            placeholder = self.hf_processor.image_token
            segments = [segment.replace(placeholder, placeholder.join(image_margins)) for segment in segments]
        add_special_tokens = self._needs_special_tokens(segments[0])
        token_ids = self._encode_text(segments[0], add_special_tokens)
        if len(segments) == 1:
            return token_ids
        # An end-of-sequence token that the tokenizer appends, as T5's does, belongs after the last segment.
        has_appended_eos = add_special_tokens and token_ids[-1:] == [self.tokenizer.eos_token_id]
        end = len(token_ids) - has_appended_eos
        later_ids = [token_id for segment in segments[1:] for token_id in self._encode_text(segment)]
        return token_ids[:end] + later_ids + token_ids[end:]

    def encode_completion(self, turns: Sequence[ChatTurn], completion: str) -> list[int]:
        """Tokenize a training target.

        Args:
            turns: The prompt.
            completion: The text that the model should generate after it.

        Returns:
            The completion's token ids, followed by the end-of-sequence token.
        """
        if self.chat_template.is_defined:  # the template decides whether the completion starts with a space
            prompt = "".join(self.render_segments(turns))
            conversation = "".join(self.render_segments([*turns, ("assistant", (completion,))]))
            if conversation.startswith(prompt):
                completion = conversation.removeprefix(prompt)
        segments = self.escape_special_tokens(completion).split(_SEGMENT_BREAK)
        token_ids = [token_id for segment in segments for token_id in self._encode_text(segment)]
        return [*token_ids, self.tokenizer.eos_token_id]

    def build_tensors(
        self, request: GenerationRequest, options: TemplateOptions = DEFAULT_TEMPLATE_OPTIONS
    ) -> dict[str, torch.Tensor]:
        """Build the keyword arguments of the model's `forward` for one request.

        Args:
            request: Its turns are the prompt.
            options: The reasoning switch and suffix.

        Returns:
            A batch of size 1, with the pixels of its images.
        """
        if not request.images:
            return build_text_inputs(self.tokenize_prompt(request.turns, options))
        # The processor takes a single string, so here a zero-width space escapes a special token.
        text = "\N{ZERO WIDTH SPACE}".join(self.render_segments(request.turns, options))
        return self._call_processor(text, request.images, self._needs_special_tokens(text))

    def process_images(self, images: Sequence[LazyImage]) -> dict[str, Any]:
        """Return the processor's output for a prompt that consists of `images` alone."""
        return self._call_processor(self.hf_processor.image_token * len(images), images, add_special_tokens=False)

    def save(self, directory: Path) -> None:
        """Save the processor to a fine-tuned model's `directory`, with the defaults that its inputs were built by."""
        self.hf_processor.save_pretrained(directory)
        training_inputs: TrainingInputs = {}
        if self._image_size:
            training_inputs["image_size"] = self._image_size
        if self._match_image_tiles:
            training_inputs["match_image_tiles"] = True
        if self.chat_template.reasoning_tags or self.chat_template.has_thinking_switch:
            training_inputs["reasoning_effort"] = "none"
        if training_inputs:
            (directory / TRAINING_INPUTS_FILE).write_text(json.dumps(training_inputs))

    def _call_processor(self, text: str, images: Sequence[LazyImage], add_special_tokens: bool) -> dict[str, Any]:
        decoded_images = [image.load(self._image_size) for image in images]
        sizes = ", ".join(f"{image.width}x{image.height}" for image in decoded_images)
        pixels: list[Any] = list(decoded_images)
        options: dict[str, Any] = {"add_special_tokens": add_special_tokens, "return_tensors": "pt"}
        if self._match_image_tiles:
            pixels = [self._resize_to_nearest_tiles(image) for image in decoded_images]
            options["do_resize"] = False
        elif self._image_size and set(dict(self.hf_processor.image_processor.size)) == {"longest_edge"}:
            # Such a processor would enlarge a downscaled image again, and split it into many tiles.
            options["size"] = {"longest_edge": self._image_size}
        elif self._image_size:
            for image in decoded_images:
                image.thumbnail((self._image_size, self._image_size))
        try:
            return dict(self.hf_processor(text=[text], images=[pixels], **options))
        except (ValueError, RuntimeError, ZeroDivisionError) as error:  # such as for an extreme aspect ratio
            sources = [image.source if isinstance(image.source, Path) else "embedded image" for image in images]
            names = ", ".join(map(str, sources))
            raise ImageError(f"{names} ({sizes} pixels): rejected by the model's processor: {error}") from error

    def _resize_to_nearest_tiles(self, image: Image.Image) -> torch.Tensor:
        """Resize as the processor would, whose `size` option can't differ between the images of one prompt."""
        image_processor = self.hf_processor.image_processor
        tile_size = image_processor.max_image_size["longest_edge"]
        size = SizeDict(longest_edge=compute_tiled_edge(image.size, tile_size, image_processor.size["longest_edge"]))
        return image_processor.resize(pil_to_tensor(image)[None], size, resample=image_processor.resample)[0]

    def _needs_special_tokens(self, text: str) -> bool:
        """Return whether the tokenizer should add its special tokens. As in transformers, never a second BOS token."""
        if self.chat_template.is_defined and not self.accepts_images:
            return False
        return not (self._bos_token and text.startswith(self._bos_token))

    def _encode_text(self, text: str, add_special_tokens: bool = False) -> list[int]:
        return self._backend_tokenizer.encode(text, add_special_tokens=add_special_tokens).ids

    def _convert_parts(self, parts: Sequence[str | LazyImage]) -> Parts:
        """Join and escape adjacent text parts, and replace each image with None."""
        converted: list[str | None] = []
        for is_text, run in groupby(parts, key=lambda part: isinstance(part, str)):
            if is_text:
                converted.append(self.escape_special_tokens("".join(map(str, run))))
            elif self.accepts_images:
                converted += [None for _ in run]
            else:
                raise InputError("this is a text model, and the prompt has an image")
        return tuple(converted)


def build_text_inputs(token_ids: list[int]) -> dict[str, torch.Tensor]:
    """Return `input_ids` and `attention_mask` for a batch that holds only `token_ids`."""
    input_ids = torch.tensor([token_ids])
    return {"input_ids": input_ids, "attention_mask": torch.ones_like(input_ids)}
