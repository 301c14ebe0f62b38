"""The `Engine` for a model that runs in this process. It loads the model at the first response-cache miss."""

import gc
import sys
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from dspy.lm15 import Request

from hopscope.backends.base import Engine
from hopscope.backends.checkpoint import Checkpoint
from hopscope.backends.concurrency import MODEL_LOCK
from hopscope.backends.disk_cache import compute_fingerprint
from hopscope.backends.engine.engine_thread import ENGINE_THREAD
from hopscope.backends.generation import Completion, GenerationRequest
from hopscope.config import EngineSettings
from hopscope.data.files import suspend_garbage_collection

if TYPE_CHECKING:
    from hopscope.backends.engine.decoder import Decoder
    from hopscope.backends.engine.prompt_processor import PromptProcessor

_DECODING_VERSION = 3  # increment when the same request and weights give a different completion
_MAX_DECODERS_PER_MODEL = 3  # each has its own KV cache pool
_loaded_engines: list["LocalEngine"] = []  # oldest first


class LocalEngine(Engine):
    """Serves concurrent calls from one transformers model. Engines with equal weights share one copy of them.

    Args:
        checkpoint: The model, with its device, dtype and image resolution.
        settings: The engine's memory and batch limits.
    """

    def __init__(self, checkpoint: Checkpoint, settings: EngineSettings) -> None:
        super().__init__(settings.response_cache_mb)
        self.name = checkpoint.name
        self.image_size = checkpoint.image_size
        self.checkpoint = checkpoint
        self._settings = settings
        self._cache_key = compute_fingerprint(checkpoint.compute_cache_key(), _DECODING_VERSION)

    def get_identity(self) -> dict[str, Any]:
        return self.checkpoint.get_identity()

    def get_cache_key(self) -> str:
        return self._cache_key

    def get_parameter_count(self) -> int:
        return self.checkpoint.parameter_count

    def create_resized_engine(self, image_size: int) -> Engine:
        return LocalEngine(replace(self.checkpoint, image_size=image_size, match_image_tiles=False), self._settings)

    def generate(self, request: GenerationRequest) -> Completion:
        return ENGINE_THREAD.generate(self, self._apply_default_effort(request))

    def render_prompt(self, request: Request) -> str:
        """Apply the chat template, without loading the weights.

        Args:
            request: The request to render.

        Returns:
            The prompt text. For a model that reasons first, it is the text that precedes the reasoning.
        """
        from hopscope.backends.engine.reasoning import plan_reasoning

        generation_request = self._apply_default_effort(GenerationRequest.from_request(request))
        plan = plan_reasoning(self._processor, generation_request)
        if plan is None:
            return "".join(self._processor.render_segments(generation_request.turns))
        return "".join(self._processor.render_segments(plan.turns, plan.template_options))

    @property
    def is_loaded(self) -> bool:
        return self in _loaded_engines

    @cached_property
    def decoder(self) -> "Decoder":
        """The decoding loop. The first access loads the model, and may unload older decoders of the same weights."""
        with self.checkpoint.wrap_load_errors(), suspend_garbage_collection():
            from hopscope.backends.engine.model_loader import load_decoder

            decoder = load_decoder(self.checkpoint, self._settings)
        same_model_engines = [engine for engine in _loaded_engines if engine.decoder.model is decoder.model]
        for engine in same_model_engines[: 1 - _MAX_DECODERS_PER_MODEL]:
            engine.unload()
        _loaded_engines.append(self)
        return decoder

    def unload(self) -> None:
        """Free the decoder, unless it has unfinished requests. The next cache miss loads it again."""
        with MODEL_LOCK:
            if self.is_loaded and not self.decoder.has_unfinished_requests:
                _loaded_engines.remove(self)
                del self.decoder

    @cached_property
    def _processor(self) -> "PromptProcessor":
        from hopscope.backends.engine.model_loader import load_prompt_processor

        with MODEL_LOCK:
            return load_prompt_processor(self.checkpoint)

    def _apply_default_effort(self, request: GenerationRequest) -> GenerationRequest:
        if request.reasoning_effort or not self.checkpoint.default_reasoning_effort:
            return request
        return replace(request, reasoning_effort=self.checkpoint.default_reasoning_effort)


def unload_engines(keep: Collection[str]) -> None:
    """Free the memory of every idle local model whose name is not in `keep`."""
    for engine in list(_loaded_engines):
        if engine.name not in keep:
            engine.unload()
    gc.collect()
    if "torch" in sys.modules:  # torch's allocator would keep the GPU memory, and the next model would see too little
        sys.modules["torch"].cuda.empty_cache()
