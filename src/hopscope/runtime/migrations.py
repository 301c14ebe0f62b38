"""Convert the saved programs and run manifests of earlier releases to the current format."""

from collections.abc import Mapping
from typing import Any

_V1_EXPANSION_SIGNATURE = "original_question, short_answer, captions, bridge_entity, rewrites -> complex_question"
_V1_EXPANSION_PREFIXES = ["Bridge Entity:", "Rewrites:", "Complex Question:"]  # of fields 3 to 5
_V1_METRICS = {"gqa": "gqa", "aokvqa": "votes"}  # by data format
_LATER_IDENTITY_KEYS = ("prompts_sha256", "program_state", "grounder_files")  # release 0.4.0 stored none of these
_LEGACY_DEFAULT_IMAGE_SIZE = 512


def migrate_program(content: dict[str, Any]) -> dict[str, Any]:
    """Convert a saved program from format version 1 to 2.

    Version 2 only adds keys, except that `expand` lost its input `rewrites`, which its guide now computes.

    Args:
        content: The parsed file, which is modified in place.

    Returns:
        The content in format version 2.
    """
    predictors = content.get("predictors")
    predictor_states = predictors.values() if isinstance(predictors, dict) else ()
    for state in predictor_states:
        if not isinstance(state, dict) or state.get("signature") != _V1_EXPANSION_SIGNATURE:
            continue
        state["signature"] = _V1_EXPANSION_SIGNATURE.replace(", rewrites", "")
        demos = [*state.get("demos", ()), *state.get("nearest", {}).get("demos", ())]
        for values in [state.get("fields", {}), *demos]:
            values.pop("rewrites", None)
    return content | {"format_version": 2}


def migrate_dspy_state(state: dict[str, Any]) -> dict[str, Any]:
    """Remove the input `rewrites` from the state of an `expand` predictor that `dspy.Module.save` wrote."""
    fields = state["signature"]["fields"]
    if [field.get("prefix") for field in fields[3:]] != _V1_EXPANSION_PREFIXES:
        return state
    return state | {"signature": state["signature"] | {"fields": fields[:4] + fields[5:]}}


def migrate_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Add `guide` and `metric` to a `run.json` of format version 1, whose metric followed from its data."""
    if manifest["format_version"] != 1:
        return manifest
    data = manifest.get("data") or {}
    metric = "choice" if data.get("multiple_choice") else _V1_METRICS.get(data.get("format", ""), "loose")
    return {"guide": "off", "metric": metric} | manifest


def adapt_identity_to_legacy_run(
    identity: Mapping[str, Any], manifest: Mapping[str, Any], config: Mapping[str, Any]
) -> dict[str, Any]:
    """Replace the parts of an identity that differ from release 0.4.0's only because the defaults have changed.

    The result equals the stored identity if the user gave the same command and config as for that run.

    Args:
        identity: The identity of the requested run.
        manifest: The `run.json` that release 0.4.0 wrote.
        config: The requested config, as JSON.

    Returns:
        The adapted identity.
    """
    adapted = {key: value for key, value in identity.items() if key not in _LATER_IDENTITY_KEYS}
    if "guide" in adapted and config.get("guide") == manifest.get("config", {}).get("guide"):
        adapted["guide"] = manifest.get("guide")  # `guide=auto` selected other models
    if adapted.get("data") and manifest.get("data"):
        adapted["data"] = adapted["data"] | {"format": manifest["data"].get("format")}  # fewer tasks were detected
    if adapted.get("models"):
        adapted["models"] = {
            role: model | _get_legacy_image_size(role, manifest, config) for role, model in adapted["models"].items()
        }
    return adapted


def _get_legacy_image_size(role: str, manifest: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the role's stored `image_size` entry if it was the default, and the config still requests the default."""
    requested_settings = config.get(role) or config.get("vlm") or {}
    stored_size = (manifest.get("models") or {}).get(role, {}).get("image_size")
    if requested_settings.get("image_size") is None and stored_size == _LEGACY_DEFAULT_IMAGE_SIZE:
        return {"image_size": stored_size}
    return {}
