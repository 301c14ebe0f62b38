"""List the differences between two programs, or between two runs' programs and back ends, as `-` and `+` lines."""

import json
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from hopscope.core.records import GuideUsage, RunManifest
from hopscope.core.text import strip_default_instruction
from hopscope.eval.input_tokens import diff_input_tokens, has_same_model
from hopscope.runtime.run_manifest import format_release, get_prompt_version

_MAX_LINE_COUNT = 40
# The model settings that can change an answer. The others affect only speed and cost.
_BACKEND_KEYS = (
    *("backend", "model", "revision", "url", "dtype", "image_size", "system_prompt"),
    *("reasoning_effort", "temperature", "max_tokens", "extra_body", "constraint", "logprobs", "answer_trigger"),
)


class RunSetup(NamedTuple):
    """What produced a run's answers: its manifest, its guide usage by predictor, and its input tokens by row id."""

    manifest: RunManifest
    guides: Mapping[str, GuideUsage]
    input_tokens: Mapping[str, int] = {}


def diff_programs(before: Any, after: Any) -> list[str]:
    """Diff two programs.

    Args:
        before: A result of `describe_program`, or the `program` in a `run.json`.
        after: The same, for the other program.

    Returns:
        Lines that start with `-` or `+`, truncated in number. The result is empty if either program is
        missing, or if only one is in format version 1, in which every line would differ.
    """
    if not (isinstance(before, dict) and isinstance(after, dict)) or ("class" in before) != ("class" in after):
        return []
    name_key = "class" if "class" in before else "program"
    if before.get(name_key) != after.get(name_key):
        return [f"- program: {before.get(name_key)}", f"+ program: {after.get(name_key)}"]
    before_lines = list(_flatten(before, ""))
    after_lines = list(_flatten(after, ""))
    lines: list[str] = []
    matcher = SequenceMatcher(None, before_lines, after_lines, autojunk=False)
    for operation, before_start, before_end, after_start, after_end in matcher.get_opcodes():
        if operation != "equal":
            lines.extend(f"- {line}" for line in before_lines[before_start:before_end])
            lines.extend(f"+ {line}" for line in after_lines[after_start:after_end])
    return _truncate(lines)


def diff_runs(before: RunSetup, after: RunSetup) -> list[str]:
    """Diff two runs' programs, back ends, applied guides, image resolutions and prompt versions.

    Args:
        before: The baseline.
        after: The run that is compared with it.

    Returns:
        Lines that start with `-` or `+`.
    """
    lines = diff_programs(before.manifest.get("program"), after.manifest.get("program"))
    if before.manifest.get("guide") != after.manifest.get("guide"):
        lines += [f"- guide: {before.manifest.get('guide')}", f"+ guide: {after.manifest.get('guide')}"]
    has_same_program = not lines
    lines += diff_backends(before.manifest, after.manifest)
    if get_prompt_version(before.manifest) == get_prompt_version(after.manifest):
        if has_same_program and has_same_model(before.manifest, after.manifest):
            lines += diff_input_tokens(before.input_tokens, after.input_tokens)
        return lines + _diff_guide_usage(before.guides, after.guides)
    # Rows of the earlier version do not record guide usage.
    for sign, manifest in (("-", before.manifest), ("+", after.manifest)):
        version = f"version {get_prompt_version(manifest)} ({format_release(manifest)})"
        lines.append(f"{sign} prompts, image sizes and answer extraction: {version}")
    return lines


def diff_backends(before: RunManifest, after: RunManifest) -> list[str]:
    """Diff the settings of the models that two runs used.

    Args:
        before: The baseline's manifest.
        after: The other run's.

    Returns:
        Lines that start with `-` or `+`. A setting that only one run's release records is omitted.
    """
    lines = []
    for role in sorted({*(before.get("models") or ()), *(after.get("models") or ())}):
        before_settings, after_settings = ((run.get("config") or {}).get(role) for run in (before, after))
        keys = ["model"]  # a role without settings uses another role's model
        if before_settings and after_settings:
            keys = [key for key in _BACKEND_KEYS if key in before_settings and key in after_settings]
        for key in keys:
            before_value, after_value = ((settings or {}).get(key) for settings in (before_settings, after_settings))
            if before_value != after_value:
                lines.append(f"- {role}.{key}: {_format_value(before_value)}")
                lines.append(f"+ {role}.{key}: {_format_value(after_value)}")
    return lines


def _diff_guide_usage(before: Mapping[str, GuideUsage], after: Mapping[str, GuideUsage]) -> list[str]:
    """Show a predictor if only one run applied its guide, or the reasons for skipping it differ."""
    lines = []
    for name in sorted(before.keys() | after.keys()):
        if _get_guide_state(before.get(name)) != _get_guide_state(after.get(name)):
            lines.append(f"- {name} guide: {_format_guide_usage(before.get(name))}")
            lines.append(f"+ {name} guide: {_format_guide_usage(after.get(name))}")
    return _truncate(lines)


def _get_guide_state(usage: GuideUsage | None) -> tuple[bool, set[str]]:
    if usage is None:
        return False, set()
    return usage["narrowed"] + usage["forced"] > 0, set(usage["skipped"])


def _format_guide_usage(usage: GuideUsage | None) -> str:
    if usage is None:
        return "not applied"
    applied = f"applied to {usage['narrowed'] + usage['forced']} completions"
    return "; ".join([applied, *(f"skipped for {count}: {reason}" for reason, count in usage["skipped"].items())])


def _truncate(lines: list[str]) -> list[str]:
    omitted_count = len(lines) - _MAX_LINE_COUNT
    return [*lines[:_MAX_LINE_COUNT], f"... and {omitted_count} more"] if omitted_count > 0 else lines


def _flatten(value: Any, key_path: str) -> Iterator[str]:
    """Yield a `key.path: value` line for each leaf, each demo, each retrieval pool and the reranker."""
    if key_path.endswith("demos") and isinstance(value, list):
        for demo in value:
            yield f"{key_path.removesuffix('demos')}example: {_format_value(demo)}"
    elif key_path.endswith("nearest") and isinstance(value, dict):
        options = {key: option for key, option in value.items() if key not in ("count", "size")}
        retrieval = f"the {value.get('count')} nearest of {value.get('size')}"
        yield f"{key_path.removesuffix('nearest')}retrieved examples: {retrieval}, {_format_value(options)}"
    elif key_path == "choice" and isinstance(value, dict):
        yield f"answer reranker: fitted on {value.get('labelled')} questions, #{str(value.get('sha256'))[:8]}"
    elif key_path.endswith("instructions") and isinstance(value, str):
        yield f"{key_path}: {_format_value(strip_default_instruction(value))}"
    elif isinstance(value, dict):
        prefix = "" if key_path in ("", "predictors") else f"{key_path}."
        for key, child in value.items():
            yield from _flatten(child, f"{prefix}{key}")
    else:
        yield f"{key_path}: {_format_value(value)}"


def _format_value(value: Any) -> str:
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return ", ".join(
        f"#{str(child)[:8]}" if key == "sha256" else f"{key} {_format_value(child)}" for key, child in value.items()
    )
