"""Resolve model settings to a checkpoint on disk (files, revision, device and dtype) without loading the model."""

import hashlib
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypedDict

from safetensors import safe_open

from hopscope.backends.disk_cache import DiskCache, compute_fingerprint
from hopscope.backends.hub import download_snapshot
from hopscope.config import ModelSettings
from hopscope.data.json_files import read_json
from hopscope.errors import ModelError

TRAINING_INPUTS_FILE = "training_inputs.json"
# No pickled weights and no remote code: loading a model executes nothing that came with it.
_MODEL_FILE_PATTERNS = ["*.safetensors", "*.json", "*.txt", "*.model", "*.jinja"]
_PACKED_WEIGHTS_PER_ELEMENT = {"I32": 8, "U8": 2}  # assuming 4-bit quantization


class TrainingInputs(TypedDict, total=False):
    """The contents of `TRAINING_INPUTS_FILE`: how a fine-tuned model's inputs were built, as defaults for inference."""

    image_size: int
    match_image_tiles: bool
    reasoning_effort: str


@dataclass(frozen=True)
class Checkpoint:
    """A model on disk, with its device, dtype and image resolution resolved.

    Attributes:
        name: The hub id or path as the user gave it.
        path: The model directory, or the weights file for `resolve_file`.
        revision: The hub commit, or a hash of the files.
        image_size: The maximum length of an image's longest edge, or None for the processor's default.
        match_image_tiles: Whether an image is resized to the number of tiles that is nearest to its own size. This is
            the built-in model's default, because its processor would enlarge every image to 2,048 pixels.
    """

    name: str
    path: Path
    revision: str
    device: str
    dtype: str
    image_size: int | None
    match_image_tiles: bool = False

    @classmethod
    def resolve(cls, settings: ModelSettings) -> "Checkpoint":
        """Locate a model directory, downloading it if `settings.model` is a hub id that is not cached.

        Args:
            settings: The model's settings.

        Returns:
            The checkpoint, with `auto` values resolved.

        Raises:
            ModelError: If the model is unavailable or has no safetensors weights.
        """
        directory = Path(settings.model).expanduser()
        if directory.is_dir():
            revision = hash_model_directory(directory)
        else:
            directory = download_snapshot(settings.model, settings.revision, *_MODEL_FILE_PATTERNS)
            revision = directory.name
        if not any(directory.glob("*.safetensors")):
            raise ModelError(f"{settings.model}: has no .safetensors weights")
        device = resolve_device(settings)
        dtype = _select_dtype(device) if settings.dtype == "auto" else settings.dtype
        training_inputs = _read_training_inputs(directory)
        image_size = settings.image_size or training_inputs.get("image_size")
        match_image_tiles = settings.uses_builtin_image_size or training_inputs.get("match_image_tiles", False)
        return cls(settings.model, directory, revision, device, dtype, image_size, match_image_tiles and not image_size)

    @classmethod
    def resolve_file(cls, settings: ModelSettings) -> "Checkpoint":
        """Locate a model whose weights are a single file.

        Args:
            settings: Its `model` is a path, or `owner/repository/file` on the hub.

        Returns:
            A checkpoint whose `path` is that file.

        Raises:
            ModelError: If there is no such file.
        """
        file = Path(settings.model).expanduser()
        if file.is_file():
            revision = hash_file(file)
        else:
            match = re.fullmatch(r"([\w-]+/[\w.-]+)/([\w.-]+)", settings.model)
            if match is None:
                raise ModelError(f"{settings.model}: no such file, and not owner/repository/file on the hub")
            repository, file_name = match.groups()
            file = download_snapshot(repository, settings.revision, file_name) / file_name
            if not file.is_file():
                raise ModelError(f"{repository}: has no file {file_name}")
            revision = f"{file.parent.name}/{file.name}"
        dtype = "float32" if settings.dtype == "auto" else settings.dtype
        return cls(settings.model, file, revision, resolve_device(settings), dtype, settings.image_size)

    @cached_property
    def quantization_config(self) -> dict[str, Any]:
        """The `quantization_config` of config.json, which is empty for unquantized weights."""
        return _read_quantization_config(self.path)

    @cached_property
    def default_reasoning_effort(self) -> str | None:
        """The reasoning effort that the model was fine-tuned with, or None if it recorded none."""
        return _read_training_inputs(self.path).get("reasoning_effort")

    @cached_property
    def parameter_count(self) -> int:
        """The number of parameters, from the headers of the weight files."""
        with self.wrap_load_errors():
            return count_parameters(self.path)

    @property
    def weight_bytes(self) -> int:
        """The estimated size of the loaded weights."""
        if self.quantization_config:
            return sum(file.stat().st_size for file in self.path.glob("*.safetensors"))
        return self.parameter_count * (4 if self.dtype == "float32" else 2)

    def get_identity(self) -> dict[str, Any]:
        """Return every property of the checkpoint that changes the model's output, as JSON values."""
        return {
            "revision": self.revision,
            "endpoint": f"local:{self.device.partition(':')[0]}",
            "dtype": self.dtype,
            "image_size": "nearest_tiles" if self.match_image_tiles else self.image_size,
        }

    def compute_cache_key(self) -> str:
        """Return the key prefix for cached outputs of this checkpoint under the installed transformers version."""
        return compute_fingerprint(self.get_identity(), version("transformers"))

    @contextmanager
    def wrap_load_errors(self, purpose: str = "") -> Iterator[None]:
        """Convert any exception in the block into a `ModelError` that names this checkpoint.

        Args:
            purpose: Text to follow "can't be loaded", such as " as a detector".
        """
        try:
            yield
        except Exception as error:
            source = "" if Path(self.name) == self.path else f" from {self.path}"
            if self.quantization_config:
                source += f" with its {self.quantization_config.get('quant_method', 'unnamed')} quantization"
            raise ModelError(f"{self.name}: can't be loaded{purpose}{source}: {error}") from error


def count_parameters(directory: Path) -> int:
    """Count a model's parameters from the headers of its safetensors files.

    Args:
        directory: The model directory.

    Returns:
        The count. In a quantized model, each packed integer counts as the 4-bit weights that it holds.
    """
    weights_per_element = _PACKED_WEIGHTS_PER_ELEMENT if _read_quantization_config(directory) else {}
    count = 0
    for file in directory.glob("*.safetensors"):
        with safe_open(file, "numpy") as weights:
            for tensor in map(weights.get_slice, weights.offset_keys()):
                count += math.prod(tensor.get_shape()) * weights_per_element.get(tensor.get_dtype(), 1)
    return count


def list_model_files(directory: Path) -> list[Path]:
    """Return the weight, config and tokenizer files at the top level of `directory`, sorted by name."""
    return sorted({file for pattern in _MODEL_FILE_PATTERNS for file in directory.glob(pattern)})


def hash_model_directory(directory: Path) -> str:
    """Return a hash of the names and contents of the model files in `directory`."""
    return compute_fingerprint({file.name: hash_file(file) for file in list_model_files(directory)})


def hash_file(file: Path) -> str:
    """Return the SHA-256 of `file` in hexadecimal. It is cached by path, size and timestamps."""
    digest_cache = DiskCache("weights")
    status = file.stat()
    key = compute_fingerprint(str(file.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    digest = digest_cache.get(key)
    if digest is None:
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").digest()
        digest_cache.put(key, digest)
    return digest.hex()


def resolve_device(settings: ModelSettings) -> str:
    """Return `settings.device`, with `auto` resolved to the first available of `cuda`, `mps` and `cpu`."""
    if settings.device != "auto":
        return settings.device
    import torch

    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def _select_dtype(device: str) -> str:
    import torch

    if device == "cpu":  # emulated bfloat16 is slower than float32
        capabilities = torch.cpu.get_capabilities()
        return "bfloat16" if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else "float32"
    if device == "mps":
        return "bfloat16" if torch.backends.mps.is_macos_or_newer(14, 0) else "float16"
    return "bfloat16" if torch.cuda.is_available() and torch.cuda.is_bf16_supported(False) else "float16"


def _read_quantization_config(directory: Path) -> dict[str, Any]:
    file = directory / "config.json"
    if not file.is_file():
        return {}
    return read_json(file).get("quantization_config") or {}


def _read_training_inputs(directory: Path) -> TrainingInputs:
    file = directory / TRAINING_INPUTS_FILE
    if file.is_file():
        return read_json(file)
    manifest_file = directory / "training.json"
    if manifest_file.is_file():  # up to 0.4.0, only this manifest recorded an answerer's resolution
        match read_json(manifest_file):
            case {"role": "answerer", "models": {"vlm": {"image_size": int(image_size)}}}:
                return {"image_size": image_size}
    return {}
