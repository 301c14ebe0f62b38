"""MultiStepGen's question generator: GPT-2 with cross-attention to the patch features of a frozen vision encoder.

Its model directory is the language model's, plus the encoder in `vision.safetensors` and `vision_config.json`.
"""

import shutil
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers

from hopscope.backends.checkpoint import Checkpoint
from hopscope.backends.disk_cache import DiskCache, compute_fingerprint
from hopscope.backends.engine.chat_template import DEFAULT_TEMPLATE_OPTIONS, Parts, TemplateOptions
from hopscope.backends.engine.devices import move_to_model
from hopscope.backends.engine.prompt_processor import PromptProcessor, build_text_inputs
from hopscope.backends.generation import GenerationRequest
from hopscope.data.image_loader import LazyImage
from hopscope.data.json_files import read_json
from hopscope.errors import InputError

VISION_WEIGHTS_FILE = "vision.safetensors"
VISION_CONFIG_FILE = "vision_config.json"
_FEATURE_CACHE_MB = 4096


def assemble_cross_attention_model(language: Checkpoint, vision: Checkpoint | None, directory: Path) -> None:
    """Save an untrained generator.

    Args:
        language: A GPT-2 checkpoint.
        vision: A vision encoder, or None to save the language model alone.
        directory: The output directory.

    Raises:
        InputError: If the two hidden sizes differ.
    """
    options = {"use_safetensors": True, "trust_remote_code": False}
    model = transformers.GPT2LMHeadModel.from_pretrained(language.path, add_cross_attention=bool(vision), **options)
    for name, parameter in model.named_parameters():
        if "crossattention.c_proj" in name:  # with zeros, training starts from the language model's own outputs
            torch.nn.init.zeros_(parameter)
    model.save_pretrained(directory)
    transformers.AutoTokenizer.from_pretrained(language.path, trust_remote_code=False).save_pretrained(directory)
    if vision is None:
        return
    config = transformers.AutoConfig.from_pretrained(vision.path, trust_remote_code=False)
    config = getattr(config, "vision_config", config)  # CLIP also has a text encoder
    if config.hidden_size != model.config.hidden_size:
        raise InputError(
            f"{vision.name} has hidden size {config.hidden_size}, but {language.name} has {model.config.hidden_size}"
        )
    encoder = transformers.AutoModel.from_pretrained(vision.path, config=config, **options)
    safetensors.torch.save_model(encoder, str(directory / VISION_WEIGHTS_FILE))
    encoder.config.to_json_file(directory / VISION_CONFIG_FILE, use_diff=False)
    transformers.AutoImageProcessor.from_pretrained(vision.path, trust_remote_code=False).save_pretrained(directory)


class CrossAttentionPromptProcessor(PromptProcessor):
    """Passes the image's patch features as `encoder_hidden_states`, so the prompt has no image tokens.

    Args:
        tokenizer: The language model's tokenizer.
        checkpoint: The generator, whose vision encoder is loaded here.
    """

    def __init__(self, tokenizer: Any, checkpoint: Checkpoint) -> None:
        super().__init__(tokenizer, checkpoint.image_size)
        self._checkpoint = checkpoint
        self._feature_cache = DiskCache("images", _FEATURE_CACHE_MB)
        vision_config = transformers.AutoConfig.for_model(**read_json(checkpoint.path / VISION_CONFIG_FILE))
        self._encoder = transformers.AutoModel.from_config(vision_config)
        safetensors.torch.load_model(self._encoder, checkpoint.path / VISION_WEIGHTS_FILE)
        self._encoder.to(checkpoint.device, getattr(torch, checkpoint.dtype)).eval()
        self._image_processor = transformers.AutoImageProcessor.from_pretrained(
            checkpoint.path, trust_remote_code=False
        )
        self._get_patch_features = lru_cache(maxsize=256)(self._encode_image)

    def build_tensors(
        self, request: GenerationRequest, options: TemplateOptions = DEFAULT_TEMPLATE_OPTIONS
    ) -> dict[str, torch.Tensor]:
        if len(request.images) != 1:
            raise InputError(f"{self._checkpoint.name} was trained with one image in each prompt; give --images")
        inputs = build_text_inputs(self.tokenize_prompt(request.turns, options))
        return inputs | {"encoder_hidden_states": self._get_patch_features(request.images[0])}

    def save(self, directory: Path) -> None:
        super().save(directory)
        for name in (VISION_WEIGHTS_FILE, VISION_CONFIG_FILE, "preprocessor_config.json"):
            shutil.copyfile(self._checkpoint.path / name, directory / name)

    def _convert_parts(self, parts: Sequence[str | LazyImage]) -> Parts:
        return super()._convert_parts([part for part in parts if isinstance(part, str)])

    def _encode_image(self, image: LazyImage) -> torch.Tensor:
        key = compute_fingerprint(self._checkpoint.compute_cache_key(), image.digest, "patches")
        serialized = self._feature_cache.get(key)
        if serialized is None:
            with torch.no_grad():
                pixels = self._image_processor(image.load(self._image_size), return_tensors="pt")
                output = self._encoder(**move_to_model(pixels, self._encoder))
            patches = output.last_hidden_state[:, 1:]  # without the class token
            serialized = safetensors.torch.save({"patches": patches.contiguous().cpu()})
            self._feature_cache.put(key, serialized)
        return safetensors.torch.load(serialized)["patches"]
