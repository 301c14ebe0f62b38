"""Activate a config: set DSPy's model, adapter, threads, grounder and image encoder, globally or in a `with` block."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import dspy

from hopscope.backends.adapter import ConstrainedAdapter
from hopscope.backends.models import clear_server_engines, get_sample_concurrency, get_shared_engine, language_model
from hopscope.backends.retrieval_encoder import get_retrieval_encoder
from hopscope.config import Config, EngineSettings, ModelSettings
from hopscope.grounding.configured import ConfiguredGrounder
from hopscope.runtime.trained_models import validate_model_roles

_TUNING_ROLES = ("teacher", "reflection")
_global_config = Config()
_context_config: ContextVar[Config | None] = ContextVar("config", default=None)


def configure(config: Config | None = None) -> None:
    """Make every DSPy program, `dspy.Evaluate` and optimizer in this process use hopscope's engine and adapter.

    Args:
        config: The models and settings. None selects the defaults.

    Raises:
        InputError: If a trained model is unfinished, or is named for the wrong role.
    """
    global _global_config
    config = config or Config()
    dspy.configure(**_build_dspy_settings(config))
    _global_config = config


def using(config: Config | None = None) -> AbstractContextManager[None]:
    """Apply `configure` for the duration of one `with` block.

    Args:
        config: The models and settings. None selects the defaults.

    Returns:
        A context manager that restores the previous config on exit.
    """
    config = config or Config()
    return _activate_config(config, _build_dspy_settings(config))


def get_current_config() -> Config:
    """Return the config that `using` or `configure` activated, or else the defaults."""
    return _context_config.get() or _global_config


def get_inference_models(config: Config) -> dict[str, ModelSettings]:
    """Return the config's models by role, except those that only tuning calls."""
    return {role: model for role, model in config.get_models().items() if role not in _TUNING_ROLES}


def describe_models(config: Config) -> dict[str, Any]:
    """Describe each role's model for a run's identity. The judge is omitted, since a run's metric may change."""
    models = {"llm": config.vlm} | get_inference_models(config)
    models.pop("judge", None)
    return {role: describe_model(model, config.engine) for role, model in models.items()}


def describe_model(model_settings: ModelSettings, engine_settings: EngineSettings) -> dict[str, Any]:
    """Describe everything about one model that changes its output, such as its revision and system prompt."""
    return get_shared_engine(model_settings, engine_settings).describe()


@contextmanager
def _activate_config(config: Config, dspy_settings: dict[str, Any]) -> Iterator[None]:
    token = _context_config.set(config)
    try:
        with dspy.context(**dspy_settings):
            yield
    finally:
        _context_config.reset(token)


def _build_dspy_settings(config: Config) -> dict[str, Any]:
    validate_model_roles(config)
    clear_server_engines()
    models = {role: language_model(model, config.engine) for role, model in get_inference_models(config).items()}
    default_model = models.pop("vlm")
    return {
        "lm": default_model,
        "adapter": ConstrainedAdapter(models, config.guide),
        "num_threads": get_sample_concurrency(config.vlm, config.engine),
        "grounder": ConfiguredGrounder(config),
        "image_encoder": get_retrieval_encoder(config.image_encoder),
    }
