"""Input handling for BLIP-2, whose prompts have no image placeholder and whose `generate` takes no image embeddings."""

from collections.abc import Sequence
from typing import Any

import torch

from hopscope.backends.engine.chat_template import DEFAULT_TEMPLATE_OPTIONS, TemplateOptions
from hopscope.backends.engine.input_batcher import InputBatcher, ModelInputs
from hopscope.backends.engine.prompt_processor import PromptProcessor, build_text_inputs
from hopscope.backends.generation import GenerationRequest
from hopscope.data.image_loader import LazyImage


class Blip2PromptProcessor(PromptProcessor):
    """Puts the query tokens of every image before the text, in order. BLIP-2's own processor handles only one image."""

    def build_tensors(
        self, request: GenerationRequest, options: TemplateOptions = DEFAULT_TEMPLATE_OPTIONS
    ) -> dict[str, torch.Tensor]:
        text_ids = self.tokenize_prompt(request.turns, options)
        if not request.images:
            return build_text_inputs(text_ids)
        image_inputs = self.process_images(request.images)
        return image_inputs | build_text_inputs(image_inputs["input_ids"][0].tolist() + text_ids)

    def process_images(self, images: Sequence[LazyImage]) -> dict[str, Any]:
        outputs = [self._call_processor("", [image], add_special_tokens=False) for image in images]
        return {
            "input_ids": torch.cat([output["input_ids"] for output in outputs], 1),
            "pixel_values": torch.cat([output["pixel_values"] for output in outputs]),
        }


class Blip2InputBatcher(InputBatcher):
    """Merges cached image embeddings into the input embeddings, and calls the language model's `generate` directly."""

    def generate(self, rows: Sequence[ModelInputs], **options: Any) -> Any:
        inputs = self.collate(rows, "left")
        if "pixel_values" in inputs:
            return self._model.generate(**inputs, **options)
        embeddings = self._model.get_input_embeddings()(inputs["input_ids"])
        if "mm_encoder_outputs" in inputs:
            image_embeddings = torch.cat(inputs["mm_encoder_outputs"]["image"].pooler_output)
            embeddings[inputs["input_ids"] == self._model.config.image_token_id] = image_embeddings.to(embeddings)
        return self._model.language_model.generate(
            inputs_embeds=embeddings, attention_mask=inputs["attention_mask"], **options
        )
