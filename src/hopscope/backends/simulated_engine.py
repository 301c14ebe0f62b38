"""The engine of a dry run, which loads no weights and contacts no server."""

from typing import Any

from hopscope.backends.base import Engine
from hopscope.backends.dry_run import DryRun
from hopscope.backends.generation import Completion, GenerationRequest
from hopscope.backends.simulation import simulate_completion
from hopscope.config import ModelSettings


class SimulatedEngine(Engine):
    """Has every capability, and answers with placeholders that are never cached.

    Args:
        settings: The model that it replaces.
        dry_run: Receives the estimated usage of each call.
    """

    is_simulated = True

    def __init__(self, settings: ModelSettings, dry_run: DryRun) -> None:
        super().__init__(response_cache_mb=0)
        self.name = settings.model
        self.image_size = settings.image_size
        self._settings = settings
        self._dry_run = dry_run

    def get_identity(self) -> dict[str, Any]:
        return {"backend": self._settings.backend, "model": self._settings.model}

    def get_cache_key(self) -> str:
        return self.name

    def create_resized_engine(self, image_size: int) -> Engine:
        return SimulatedEngine(self._settings.model_copy(update={"image_size": image_size}), self._dry_run)

    def generate(self, request: GenerationRequest) -> Completion:
        return simulate_completion(self._dry_run, self._settings, request)
