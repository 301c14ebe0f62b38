"""Turn repeated `--config` and `--model` options into named back-end configs, for `sweep` and `workbench`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import hopscope


class BackendOption(NamedTuple):
    """One back end's config, and the command-line arguments that select it alone."""

    config: "hopscope.Config"
    arguments: list[str]


def load_backends(
    config_files: Sequence[Path], models: Sequence[str], overrides: Sequence[str]
) -> dict[str, BackendOption]:
    """Load one config per back end.

    Args:
        config_files: The values of `--config`. Each back end is named after its file's stem.
        models: The values of `--model`. Each back end is named after the model's last path component.
        overrides: The values of `--set`, which apply to every back end.

    Returns:
        The back ends by name. Without a file or a model, there is one, named `default`.

    Raises:
        InputError: Two back ends have the same name, or a config is invalid.
    """
    names = [file.stem for file in config_files] + [Path(model).name for model in models]
    if len(set(names)) < len(names):
        raise hopscope.InputError(f"back-end names must be unique, got: {', '.join(names)}")
    if not names:
        return {"default": _load_backend(None, overrides)}
    backends = [_load_backend(file, overrides) for file in config_files]
    backends += [_load_backend(None, [*overrides, f"vlm.model={model}"]) for model in models]
    return dict(zip(names, backends, strict=True))


def _load_backend(config_file: Path | None, overrides: Sequence[str]) -> BackendOption:
    arguments = ["--config", str(config_file)] if config_file else []
    for override in overrides:
        arguments += ["--set", override]
    return BackendOption(hopscope.load_config(config_file, overrides), arguments)
