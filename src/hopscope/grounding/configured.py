"""Build the grounder that `Config.grounder` selects: a built-in kind, or the user's own `file.py:object`."""

import threading
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import dspy

from hopscope.backends.base import LOGPROBS
from hopscope.backends.checkpoint import Checkpoint
from hopscope.backends.dry_run import get_dry_run
from hopscope.backends.models import language_model
from hopscope.config import Config, ModelSettings, get_cache_directory
from hopscope.data.scene_graphs import SceneGraphFile
from hopscope.errors import InputError
from hopscope.grounding.combined import CombinedGrounder
from hopscope.grounding.custom import CustomGrounder
from hopscope.grounding.detector import DetectorGrounder
from hopscope.grounding.protocol import Grounder, Grounding
from hopscope.grounding.scene_graph import SceneGraphGrounder
from hopscope.grounding.vlm import VlmGrounder
from hopscope.tasks.stemming import split_words
from hopscope.user_code import is_file_reference

_MAX_PHRASE_LENGTH = 300  # characters


class _SimulatedDetector:
    """The detector of a dry run, which finds every phrase, so that the steps that depend on one are counted."""

    def ground(self, image: dspy.Image, phrases: Sequence[str]) -> list[Grounding]:
        return [Grounding(phrase, score=1.0, found=True) for phrase in phrases]


class ConfiguredGrounder:
    """Validates phrases and delegates to the configured grounder.

    That grounder is built at first use, so a program that grounds nothing downloads no detector.

    Args:
        config: Supplies `grounder`, and the VLM for the kinds that use it.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self._settings = config.grounder
        self._build_lock = threading.Lock()
        self._grounder: Grounder | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> "ConfiguredGrounder":
        return self

    @property
    def labels(self) -> list[str]:
        """The class names of a closed-set detector, or an empty list for a grounder that accepts any phrase."""
        return getattr(self._get_grounder(), "labels", [])

    def ground(self, image: dspy.Image, phrases: Sequence[str]) -> list[Grounding]:
        """Look for `phrases` in `image`. See `Grounder.ground`.

        Raises:
            InputError: If `phrases` is a string, or a phrase has no word or more than 300 characters.
        """
        if isinstance(phrases, str):
            raise InputError(f"phrases must be a list of strings, got the string {phrases[:40]!r}")
        for phrase in phrases:
            if len(phrase) > _MAX_PHRASE_LENGTH:
                raise InputError(
                    f"phrase {phrase[:40]!r} has {len(phrase)} characters, but the maximum is {_MAX_PHRASE_LENGTH}"
                )
            if not split_words(phrase):
                raise InputError(f"phrase {phrase[:40]!r} must contain a word")
        return self._get_grounder().ground(image, phrases)

    def get_identity(self) -> dict[str, Any]:
        """Describe the grounder for `run.json`. It is built first, so that a bad setting fails before the run starts.

        Returns:
            The settings that affect results, with the hash or revision of the model, scene graphs or code.
        """
        grounder = self._get_grounder()
        if isinstance(grounder, CustomGrounder):
            return grounder.get_identity()
        identity = self._settings.model_dump(mode="json", exclude={"model", "revision", "scene_graphs"})
        if self._settings.kind == "scene-graph":
            identity["sha256"] = self._scene_graphs.sha256
        elif self._settings.kind != "vlm" and not get_dry_run():
            identity["detector"] = self._resolve_checkpoint().get_identity()
        return identity

    def _get_grounder(self) -> Grounder:
        with self._build_lock:
            if self._grounder is None:
                self._grounder = self._build_grounder()
            return self._grounder

    def _build_grounder(self) -> Grounder:
        kind = self._settings.kind
        if is_file_reference(kind):
            return CustomGrounder(kind)
        if kind == "scene-graph":
            return SceneGraphGrounder(self._scene_graphs)
        if kind in ("detector", "glip") and get_dry_run():
            return _SimulatedDetector()
        if kind in ("detector", "glip"):
            return self._build_detector_grounder()
        lm = language_model(self._config.vlm, self._config.engine)
        lm.engine.require_capabilities({LOGPROBS}, f'grounder.kind "{kind}"')
        vlm_grounder = VlmGrounder(lm, self._settings.vlm_threshold)
        if kind == "vlm" or get_dry_run():  # a dry run counts a call for each phrase, which is the maximum
            return vlm_grounder
        return CombinedGrounder(self._build_detector_grounder(), vlm_grounder)

    @cached_property
    def _scene_graphs(self) -> SceneGraphFile:
        assert self._settings.scene_graphs is not None  # the config requires it for this kind
        return SceneGraphFile(self._settings.scene_graphs)

    def _build_detector_grounder(self) -> DetectorGrounder:
        detector = _get_shared_detector(self._resolve_checkpoint(), get_cache_directory())
        return detector.copy_with_threshold(self._settings.detector_threshold)

    def _resolve_checkpoint(self) -> Checkpoint:
        model_fields = self._settings.model_dump(include={"model", "revision", "dtype"})
        model_settings = ModelSettings(**model_fields, device=self._config.vlm.device)
        if self._settings.kind == "glip":
            return Checkpoint.resolve_file(model_settings)
        return Checkpoint.resolve(model_settings)


@cache
def _get_shared_detector(checkpoint: Checkpoint, _cache_directory: Path) -> DetectorGrounder:
    """Return the process's one detector for `checkpoint`. `_cache_directory` is only part of the memoization key."""
    return DetectorGrounder(checkpoint)
