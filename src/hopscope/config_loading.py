"""Load a config from a TOML file, a preset and `key=value` overrides."""

import re
import tomllib
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hopscope.config import Config
from hopscope.errors import InputError, format_unknown_name, format_validation_error


def load_config(file: str | Path | None = None, overrides: Iterable[str] = ()) -> Config:
    """Load a config from a TOML file or a preset, and apply overrides to it.

    Args:
        file: The path of a TOML file, the name of a preset, or None for the defaults.
        overrides: Assignments such as `vlm.dtype=float32`, applied in order.

    Returns:
        The validated config.

    Raises:
        InputError: The file is unreadable, or a key or value is invalid.
    """
    values = {} if file is None else _read_config_file(file)
    for override in overrides:
        values = _merge_tables(values, _parse_override(override))
    source = "--set"
    if file is not None:
        source = f"{file} with --set" if overrides else str(file)
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise InputError(f"{source}: {format_validation_error(error)}") from None


def merge_config_tables(file: str | None, tables: dict[str, Any]) -> dict[str, Any]:
    """Merge the tables of a config that is part of another file over a config file.

    Args:
        file: The path of a TOML file, the name of a preset, or None.
        tables: Whatever a config file may hold.

    Returns:
        The values for `Config.model_validate`.

    Raises:
        InputError: `file` is unreadable, or a preset is unknown.
    """
    try:
        changes = _expand_config(tables)
    except ValueError as error:
        raise InputError(str(error)) from error
    return _merge_tables({} if file is None else _read_config_file(file), changes)


def _parse_override(override: str) -> dict[str, Any]:
    key, equals_sign, value = (part.strip() for part in override.partition("="))
    section, dot, name = ("grounder.kind" if key == "grounder" else key).partition(".")
    if not equals_sign or not (dot or key == "guide"):
        raise InputError(f"--set {key}: write section.key=value, such as vlm.dtype=float32")
    # Only an enclosing pair of quotes is syntax. A system prompt may end with a quoted word.
    quoted = re.fullmatch(r"""(["'])((?:(?!\1).)*)\1""", value, re.DOTALL)
    if quoted:
        value = quoted[2]
    return {section: {name: value} if dot else value}


def _read_config_file(source: str | Path) -> dict[str, Any]:
    """Read a TOML file, or the preset of that name if `source` is a bare name and no file."""
    is_file = Path(source).is_file() or not str(source).replace("-", "").isalnum()
    try:
        text = Path(source).read_text(encoding="utf-8-sig") if is_file else _read_preset(str(source))
        return _expand_config(tomllib.loads(text))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{source}: {error}") from error


def _expand_config(tables: dict[str, Any]) -> dict[str, Any]:
    """Merge a parsed config over the `preset` that it names."""
    values = dict(tables)
    if isinstance(values.get("grounder"), str):
        values["grounder"] = {"kind": values["grounder"]}
    preset_name = values.pop("preset", None)
    if preset_name is None:
        return values
    return _merge_tables(_expand_config(tomllib.loads(_read_preset(str(preset_name)))), values)


def _read_preset(name: str) -> str:
    presets = {file.name.removesuffix(".toml"): file for file in files("hopscope").joinpath("presets").iterdir()}
    if name.lower() not in presets:
        raise ValueError(format_unknown_name("preset", name, sorted(presets)))
    return presets[name.lower()].read_text(encoding="utf-8")


def _merge_tables(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = base | changes
    for name, table in changes.items():
        if isinstance(table, dict) and isinstance(base.get(name), dict):
            merged[name] = base[name] | table
    return merged
