"""The back ends that the page can select, and the lookup of the one that a stored trial ran on.

A stored config is compared, and never activated, since it could name code or send an API key to any server.
"""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hopscope.config import Config
from hopscope.errors import InputError, format_unknown_name
from hopscope.runtime.session import get_inference_models
from hopscope.ui.workbench.trial_store import TrialStore

DEFAULT_BACKEND_NAME = "default"
_SPEED_AND_COST_KEYS = {"api_key_env", "concurrency", "timeout", "retries", "batch", "input_price", "output_price"}
_LEGACY_MODEL_KEYS = ("backend", "model", "revision", "url")  # the defaults of other keys have changed since 0.4.0


class BackendOption(NamedTuple):
    """A back end that the page can select, and the command-line arguments that select it."""

    config: Config
    cli_arguments: Sequence[str] = ()


class BackendOptions:
    """The back ends with which the workbench was started.

    Args:
        options: The back ends by name.
        store: The trials.
    """

    def __init__(self, options: Mapping[str, BackendOption], store: TrialStore) -> None:
        self.names = list(options)
        self._options = options
        self._store = store

    def get_config(self, name: str) -> Config:
        """Return the config of the back end `name`, or raise `InputError`."""
        if name not in self._options:
            raise InputError(format_unknown_name("back end", name, self._options))
        return self._options[name].config

    def get_trial_config(self, trial: str) -> Config:
        """Return the config of the back end that `trial` ran on, or raise `InputError` if it is not among these."""
        option = self._find_option(trial)
        if option is None:
            arguments = shlex.join(self.format_trial_arguments(trial)) or "no --config, --model or --set"
            raise InputError(
                f"{trial} ran on another back end than this workbench has. Start the workbench with {arguments}; "
                "or restore the trial, and run it on the current back end."
            )
        return option.config

    def format_trial_arguments(self, trial: str) -> list[str]:
        """Return the command-line arguments that select the back end that `trial` ran on."""
        option = self._find_option(trial)
        if option and option.cli_arguments:
            return list(option.cli_arguments)
        record = self._store.read_record(trial)
        return _format_overrides(record.config if record else self._read_legacy_models(trial))

    def _find_option(self, trial: str) -> BackendOption | None:
        """Return a back end with the trial's settings, preferring the one with its name."""
        trial_name = self._store.get_backend_name(trial)
        options = [self._options[name] for name in sorted(self._options, key=lambda name: name != trial_name)]
        record = self._store.read_record(trial)
        if record:
            identity = _get_config_identity(Config.model_validate(record.config))
            return next((option for option in options if _get_config_identity(option.config) == identity), None)
        models = self._read_legacy_models(trial)
        if not models:  # it was killed before it started
            return self._options.get(trial_name)
        return next((option for option in options if _select_model_keys(option.config.model_dump()) == models), None)

    def _read_legacy_models(self, trial: str) -> dict[str, Any]:
        manifest = self._store.read_manifest(trial)
        return _select_model_keys(manifest.get("config") or {}) if manifest else {}


def _get_config_identity(config: Config) -> tuple[object, ...]:
    """Return the settings that can change an answer."""
    models = {
        role: (settings.model_dump(exclude=_SPEED_AND_COST_KEYS), settings.uses_builtin_image_size)
        for role, settings in get_inference_models(config).items()
    }
    return models, config.model_dump(include={"guide", "grounder", "image_encoder"})


def _select_model_keys(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        role: {key: section[key] for key in _LEGACY_MODEL_KEYS}
        for role, section in config.items()
        if isinstance(section, dict) and "backend" in section
    }


def _format_overrides(config: Mapping[str, Any]) -> list[str]:
    """Express a dumped config as `--set` arguments."""
    values: dict[str, Any] = {}
    for name, section in config.items():
        if isinstance(section, dict):
            values |= {f"{name}.{key}": value for key, value in section.items()}
        else:
            values[name] = section
    arguments = []
    for key, value in values.items():
        if value is not None:
            arguments += ["--set", f"{key}={value if isinstance(value, str) else json.dumps(value)}"]
    return arguments
