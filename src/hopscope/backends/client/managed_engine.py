"""The engine for local weights on a vLLM server that hopscope starts, at the first response-cache miss."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from hopscope.backends.checkpoint import Checkpoint
from hopscope.backends.client.chat_client import ChatClient
from hopscope.backends.client.image_encoding import ImageResolution
from hopscope.backends.client.server_engine import ServerEngine, ServerInfo
from hopscope.backends.client.vllm_server import ServerCommand, ServerHandle
from hopscope.backends.disk_cache import DiskCache, compute_fingerprint
from hopscope.config import EngineSettings, ModelSettings, find_vllm_executable
from hopscope.data.json_files import read_json
from hopscope.errors import ModelError

MAX_IMAGES_PER_PROMPT = 256
# The user's `server_arguments` come later, and so override these.
_DEFAULT_ARGUMENTS = (
    *("--generation-config", "vllm"),  # as on the local engine, the checkpoint's sampling defaults do not apply
    *("--max-model-len", "-1"),  # the longest context that fits in memory
    *("--gpu-memory-utilization", "0.8"),  # leaves memory for a detector and an image encoder
    "--disable-uvicorn-access-log",
)
_IDENTITY_KEYS = {"backend", "dtype", "max_tokens", "reasoning_effort", "extra_body", "constraint", "logprobs"}
_SERVER_INFO = TypeAdapter(ServerInfo)


class ManagedEngine(ServerEngine):
    """A `ServerEngine` whose identity comes from the checkpoint and the command, so that it needs no running server.

    Attributes:
        checkpoint: The weights that the server loads.
        handle: The server.

    Args:
        settings: The model's settings, with `backend = "vllm"` and no `url`. A hub model is downloaded.
        engine_settings: The response cache's limit.

    Raises:
        ModelError: The executable or the model is missing.
    """

    def __init__(self, settings: ModelSettings, engine_settings: EngineSettings) -> None:
        self._executable = _require_executable(settings)
        # vLLM selects the device and the dtype. Resolving `auto` here would import torch.
        self.checkpoint = Checkpoint.resolve(settings.model_copy(update={"device": "cpu", "dtype": "float32"}))
        image_processor = _read_image_processor_config(self.checkpoint.path)
        resolution = _select_resolution(self.checkpoint, image_processor or {})
        arguments = _build_arguments(settings, self.checkpoint, None if image_processor is None else resolution)
        gpu_index = settings.device.partition(":")[2]
        self.handle = ServerHandle(
            ServerCommand(settings.model, (str(self._executable), *arguments), int(gpu_index) if gpu_index else None)
        )
        effort = settings.reasoning_effort or self.checkpoint.default_reasoning_effort
        settings = settings.model_copy(update={"reasoning_effort": effort})
        client = ChatClient(settings, f"{settings.model} on vLLM", resolution, self.handle)
        super().__init__(settings, engine_settings, client)
        self.image_size = self.checkpoint.image_size

    def get_identity(self) -> dict[str, Any]:
        """Return the weights and the settings that affect the output. The server's arguments appear only as a hash."""
        checkpoint = self.checkpoint.get_identity()
        arguments = self._settings.server_arguments
        return self._settings.model_dump(include=_IDENTITY_KEYS) | {
            "revision": checkpoint["revision"],
            "image_size": self._settings.image_size or checkpoint["image_size"],
            "server_arguments_sha256": compute_fingerprint(arguments) if arguments else None,
        }

    def get_parameter_count(self) -> int:
        """Return the size of the checkpoint."""
        return self.checkpoint.parameter_count

    def _select_resized_resolution(self, image_size: int) -> ImageResolution:
        """If the server's processor resizes images, override its size in each request, so that one server suffices."""
        resolution = self._client.resolution
        if resolution.tile_size or resolution.is_resized_by_server:
            return ImageResolution(image_size, True, tile_size=image_size, max_tiled_edge=image_size)
        return ImageResolution(image_size)

    @cached_property
    def _cache_key(self) -> str:
        status = self._executable.stat()  # installing another version of vLLM rewrites its executable
        return compute_fingerprint(self.get_identity(), self.handle.server.command, status.st_mtime_ns, status.st_size)

    def _probe_server(self) -> ServerInfo:
        """Keep the probes' results on disk, since a cached rerun needs them too."""
        cache = DiskCache("server-capabilities")
        cached = cache.get(self._cache_key)
        if cached:
            return _SERVER_INFO.validate_json(cached)
        info = super()._probe_server()
        cache.put(self._cache_key, _SERVER_INFO.dump_json(info))
        return info

    def _get_probe_key(self) -> str:
        return self._cache_key


def _require_executable(settings: ModelSettings) -> Path:
    executable = find_vllm_executable(settings.command)
    if executable:
        return executable
    if settings.command:
        raise ModelError(f"command is {settings.command!r}, which is not an executable file")
    raise ModelError(
        "backend vllm without a url starts `vllm serve`, but vllm is not installed: install it, set command to its "
        "executable, or set url to a running server, such as http://localhost:8000/v1"
    )


def _read_image_processor_config(directory: Path) -> dict[str, Any] | None:
    """Return the image processor's saved settings, or None for a text model."""
    processor_file = directory / "processor_config.json"
    nested_config = read_json(processor_file).get("image_processor") if processor_file.is_file() else None
    if nested_config:
        return dict(nested_config)
    file = directory / "preprocessor_config.json"
    return read_json(file) if file.is_file() else None


def _select_resolution(checkpoint: Checkpoint, image_processor: dict[str, Any]) -> ImageResolution:
    """Divide the resizing between the client and the processor in the way that `PromptProcessor` does."""
    size = image_processor.get("size")
    if not isinstance(size, dict) or {key for key, value in size.items() if value} != {"longest_edge"}:
        return ImageResolution(checkpoint.image_size)
    if checkpoint.match_image_tiles and "max_image_size" in image_processor:
        tile_size = image_processor["max_image_size"]["longest_edge"]
        return ImageResolution(tile_size=tile_size, max_tiled_edge=size["longest_edge"])
    return ImageResolution(checkpoint.image_size, is_resized_by_server=True)


def _build_arguments(settings: ModelSettings, checkpoint: Checkpoint, resolution: ImageResolution | None) -> list[str]:
    if Path(settings.model).expanduser().is_dir():
        arguments = ["serve", str(checkpoint.path.absolute())]
    else:  # by id, so that vLLM can download any further files that it needs
        arguments = ["serve", settings.model, "--revision", checkpoint.revision]
    arguments += [f"--served-model-name={settings.model}", *_DEFAULT_ARGUMENTS]
    if settings.dtype != "auto":
        arguments += ["--dtype", settings.dtype]
    if resolution is not None:
        limits = {"image": MAX_IMAGES_PER_PROMPT, "video": 0}
        arguments += ["--limit-mm-per-prompt", json.dumps(limits), "--interleave-mm-strings"]
        if resolution.tile_size or resolution.is_resized_by_server:
            arguments.append("--trust-request-mm-kwargs")
        if resolution.is_resized_by_server and resolution.image_size:
            arguments += ["--mm-processor-kwargs", json.dumps({"size": {"longest_edge": resolution.image_size}})]
    return [*arguments, *settings.server_arguments]
