"""Build DSPy language models from model settings, and share engines between equal settings."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakValueDictionary

import dspy
from dspy.clients.base_lm import LM_CLASS_STATE_KEY

from hopscope.backends.base import Engine, RoleDefaults
from hopscope.backends.checkpoint import Checkpoint, resolve_device
from hopscope.backends.client.managed_engine import ManagedEngine
from hopscope.backends.client.server_engine import KNOWN_SERVERS, ServerEngine
from hopscope.backends.client.vllm_server import stop_servers
from hopscope.backends.dry_run import get_dry_run
from hopscope.backends.engine.local_engine import LocalEngine, unload_engines
from hopscope.backends.simulated_engine import SimulatedEngine
from hopscope.config import EngineSettings, ModelSettings, get_cache_directory
from hopscope.errors import InputError

_SAMPLE_CONCURRENCY = 128
_CUDA_SAMPLE_CONCURRENCY = 1024
# An engine lives while something refers to it, or while its model is loaded.
_local_engines: WeakValueDictionary[Hashable, Engine] = WeakValueDictionary()
_server_engines: WeakValueDictionary[Hashable, Engine] = WeakValueDictionary()
_kept_engines: ContextVar[list[Engine] | None] = ContextVar("kept_engines", default=None)


class ConfiguredLM(dspy.LM):
    """An LM that DSPy's `save` stores as its model settings. Saved files contain this class's import path."""

    settings: ModelSettings

    def dump_state(self) -> dict[str, Any]:
        """Return the class path and the settings. Unset keys stay unset, since an unset `model` has a meaning."""
        settings = self.settings.model_dump(mode="json", exclude_unset=True)
        return {LM_CLASS_STATE_KEY: f"{__name__}.ConfiguredLM", "settings": settings}

    @classmethod
    def load_state(cls, state: dict[str, Any], *, allow_custom_lm_class: bool = False) -> dspy.LM:
        """Build the LM that `dump_state` described."""
        settings = ModelSettings.model_validate(state["settings"])
        if settings.command or settings.server_arguments:
            raise InputError("a saved LM can't set command or server_arguments, which run code; set them in a config")
        return language_model(settings)


def language_model(settings: ModelSettings, engine: EngineSettings | None = None) -> dspy.LM:
    """Build a `dspy.LM` on the back end that `settings` name.

    Args:
        settings: The model and its back end. Equal settings share an engine, and therefore any weights.
        engine: Memory and cache limits, or None for the defaults.

    Returns:
        The LM. DSPy's cache is off, because its key omits the weights, endpoint, dtype and image size.
    """
    shared_engine = get_shared_engine(settings, engine or EngineSettings())
    lm = ConfiguredLM(f"{settings.backend}/{settings.model}", engine=shared_engine, cache=False, num_retries=0)
    lm.settings = settings
    return lm


def get_shared_engine(settings: ModelSettings, engine_settings: EngineSettings) -> Engine:
    """Return the live engine with these settings, or create it.

    Args:
        settings: The model and its back end. A local model is downloaded if it is not on disk.
        engine_settings: Memory and cache limits.

    Returns:
        The engine. No weights are loaded and no server is contacted until it is used.
    """
    limits = engine_settings.model_copy(update={"concurrency": 1})  # concurrency concerns only the engine's callers
    defaults = RoleDefaults(
        settings.system_prompt, settings.reasoning_effort, settings.temperature or None, settings.answer_trigger
    )
    dry_run = get_dry_run()
    if dry_run:
        simulated_engine = SimulatedEngine(settings, dry_run)
        simulated_engine.defaults = defaults
        return simulated_engine
    checkpoint = Checkpoint.resolve(settings) if settings.backend == "local" else None
    engines = _local_engines if checkpoint else _server_engines
    key = (checkpoint or _build_server_key(settings), defaults, limits, get_cache_directory())
    engine = engines.get(key)
    if engine is not None:
        return engine
    server_engine_class = ManagedEngine if settings.is_managed_server else ServerEngine
    engine = LocalEngine(checkpoint, limits) if checkpoint else server_engine_class(settings, limits)
    engine.defaults = defaults
    kept_engines = _kept_engines.get()
    if kept_engines is not None:
        kept_engines.append(engine)
    return engines.setdefault(key, engine)


def get_sample_concurrency(model: ModelSettings, engine: EngineSettings, has_cuda: bool = False) -> int:
    """Choose how many samples to process at once.

    Args:
        model: The VLM's settings.
        engine: The engine settings, whose `concurrency` takes precedence.
        has_cuda: Whether the model runs on a CUDA device of another machine.

    Returns:
        Enough to fill the local engine's batches. For a server, its request limit: more would interleave the
        requests of different images, and lower its prefix cache's hit rate.
    """
    if engine.concurrency:
        return engine.concurrency
    if model.backend != "local":
        return model.max_concurrent_requests
    return _CUDA_SAMPLE_CONCURRENCY if has_cuda or resolve_device(model).startswith("cuda") else _SAMPLE_CONCURRENCY


def clear_server_engines() -> None:
    """Stop sharing the current server engines, so that new ones read the API key and the served model again."""
    if _kept_engines.get() is None:
        _server_engines.clear()


def clear_server_capabilities() -> None:
    """Clear the server engines and the probe results, so that new engines probe their servers again."""
    clear_server_engines()
    if _kept_engines.get() is None:
        KNOWN_SERVERS.clear()


@contextmanager
def keep_server_engines() -> Iterator[None]:
    """Let the runs in a `with` block share new server engines, their connections, and the current probe results."""
    clear_server_engines()
    token = _kept_engines.set([])
    try:
        yield
    finally:
        _kept_engines.reset(token)


def unload_models(keep: Iterable[ModelSettings] = ()) -> None:
    """Free the memory of local models, and stop the vLLM servers that hopscope started.

    Args:
        keep: The models that stay loaded.
    """
    kept_models = list(keep)
    unload_engines({settings.model for settings in kept_models})
    stop_servers({settings.model for settings in kept_models if settings.is_managed_server})


def _build_server_key(settings: ModelSettings) -> Hashable:
    return settings.model_dump_json(), settings.command, settings.server_arguments, settings.uses_builtin_image_size
