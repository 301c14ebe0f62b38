"""Define the configuration schema, and locate the cache directory and vLLM. `config_loading` reads a config.

`make docs` generates docs/reference/settings.md from the fields' docstrings.
"""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, JsonValue, PrivateAttr, field_validator, model_validator

from hopscope.config_section import ConfigSection
from hopscope.errors import format_unknown_name

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"
GLIP_T = "GLIPModel/GLIP/glip_tiny_model_o365_goldg_cc_sbu.pth"
GROUNDER_KINDS = ("combined", "vlm", "detector", "glip", "scene-graph")
MIN_IMAGE_SIZE = 16
MAX_IMAGE_SIZE = 4096
GuideSetting = Literal["auto", "on", "off"]
Dtype = Literal["auto", "float32", "bfloat16", "float16"]

_SECRET_FIELD = re.compile(r'(?i)(api.?key|access.key|secret|password|credentials?|authorization|[a-z]_token)":')
_SERVER_URL = re.compile(r"https?://([\w.-]+|\[[\w:]+\])(:\d+)?(/[^\s?#@]*)?")
_RESERVED_SERVER_OPTIONS = ("--host", "--port", "--uds", "--api-key", "--model", "--revision", "--served-model-name")
_DEVICE_PATTERN = r"^(auto|cpu|mps|cuda(:\d+)?)$"
_MAX_BATCH_REQUESTS = 2048
_FILE_REFERENCE = re.compile(r".+\.py:[\w.]+")
_ANSWERER_INHERITED_KEYS = frozenset(
    {"dtype", "device", "image_size", "system_prompt", "answer_trigger", "temperature"}
)


class ModelSettings(ConfigSection):
    """The model of one role, on the local engine or on a server."""

    backend: Literal["local", "vllm", "llama-server", "openai", "litellm"] = "local"
    """`local`, `vllm`, `llama-server`, `openai` or `litellm`. `auto` is `vllm` if installed, or else `local`."""
    model: str = Field(default=DEFAULT_MODEL, min_length=1)
    """A server's name for the model, or a hub id or directory with safetensors weights. Remote code is never run."""
    revision: str | None = None
    """A hub branch or commit. If unset, a copy on disk is used offline. For a server, a label in the cache key."""
    image_size: int | None = Field(default=None, ge=MIN_IMAGE_SIZE, le=MAX_IMAGE_SIZE)
    """The maximum length of an image's longest edge, in pixels. If unset, the model's processor decides."""
    system_prompt: str | None = None
    """A system message for every call of this role. It is part of cache keys and of a run's identity."""
    answer_trigger: str | None = None
    """Selects II-MMR's layout for an answer from a rationale or triplets: the question, the path, then this text."""
    reasoning_effort: str | None = Field(default=None, pattern=r"^[a-z]+$")
    """`none`, `minimal`, `low`, `medium`, `high`, or another word that the provider takes. If unset, the model's."""
    temperature: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """The temperature of calls that set none. If unset, 0. A judge that falls back to the VLM stays greedy."""
    dtype: Dtype = "auto"
    """`float32`, `bfloat16` or `float16`. `auto` is bfloat16 if supported, else float16 (GPU) or float32 (CPU)."""
    device: str = Field(default="auto", pattern=_DEVICE_PATTERN)
    """`cuda`, `cuda:N`, `mps` or `cpu`, for local weights. `auto` takes the first that exists."""
    # These two keys run code, so no dump has them: not a run's, nor a saved program's.
    command: str | None = Field(default=None, min_length=1, exclude=True, repr=False)
    """The executable of a managed vLLM server. If unset, `vllm` on `PATH` or beside hopscope's Python."""
    server_arguments: tuple[str, ...] = Field(default=(), exclude=True, repr=False)
    """More options for a managed vLLM server: a list, or a command line for `--set`."""
    url: str | None = None
    """A server's address, such as `http://localhost:8000/v1`. If unset, the `vllm` back end starts its own server."""
    api_key_env: str | None = None
    """The name of the environment variable that holds the server's API key."""
    concurrency: int | None = Field(default=None, ge=1, le=1024)
    """The maximum number of open requests. If unset, 16; 192 on `vllm`; 2,048 with `batch`."""
    timeout: float = Field(default=120, gt=0, le=86400)
    """The timeout of a whole request to a server, in seconds. If unset, a reasoning model gets 600."""
    retries: int = Field(default=5, ge=0, le=100)
    """The number of further attempts after a request fails."""
    max_tokens: int | None = Field(default=None, ge=1)
    """A server's token limit for every call, including reasoning. If unset, it depends on the output type."""
    extra_body: dict[str, JsonValue] | None = None
    """More fields for each request: a TOML table, or JSON for `--set`. It is recorded, so it may hold no API key."""
    constraint: Literal["auto", "regex", "grammar", "json_schema", "none"] = "auto"
    """How the server constrains a response: `regex`, `grammar`, `json_schema` or `none`. `auto` probes it."""
    logprobs: bool | None = None
    """Whether the server returns log-probabilities. If unset, it is probed."""
    batch: bool = False
    """Whether to use OpenAI's or Anthropic's batch API, at half the price."""
    input_price: float = Field(default=0, ge=0, allow_inf_nan=False)
    """A server's price in dollars per million input tokens. Set it to 0 explicitly to declare a free server."""
    output_price: float = Field(default=0, ge=0, allow_inf_nan=False)
    """A server's price in dollars per million output tokens."""

    _is_builtin_model_copy: bool = PrivateAttr(default=False)

    @property
    def is_managed_server(self) -> bool:
        """Whether hopscope starts a vLLM server for the model."""
        return self.backend == "vllm" and self.url is None

    @property
    def has_local_weights(self) -> bool:
        """Whether the model runs on this machine from weights that hopscope resolves, and so can identify."""
        return self.backend == "local" or self.is_managed_server

    @property
    def uses_builtin_image_size(self) -> bool:
        """Whether images get the built-in model's rule: the number of tiles nearest to their own size.

        The rule applies when neither `model` nor `image_size` is set. It depends on `model_fields_set`, so settings
        that are dumped and validated again need `exclude_unset=True`.
        """
        is_builtin = self._is_builtin_model_copy or "model" not in self.model_fields_set
        return is_builtin and self.has_local_weights and self.image_size is None

    @property
    def max_concurrent_requests(self) -> int:
        """The limit on open requests. vLLM batches hundreds, while other servers have a few slots or a rate limit."""
        if self.batch:  # each request of a batch has a waiting thread, and no connection
            return self.concurrency or _MAX_BATCH_REQUESTS
        return self.concurrency or (192 if self.backend == "vllm" else 16)  # macOS allows 256 open files

    def inherit_settings(self, parent: "ModelSettings") -> Self:
        """Fill the unset keys of a fine-tuned model from the model that it was trained from.

        Args:
            parent: The settings of the base model.

        Returns:
            A copy with the parent's dtype, device, image size, prompt settings and temperature, unless these set them.
        """
        inherited_keys = set(_ANSWERER_INHERITED_KEYS - self.model_fields_set)
        settings = self.model_copy(update=parent.model_dump(include=inherited_keys))
        settings._is_builtin_model_copy = parent.uses_builtin_image_size
        return settings

    @model_validator(mode="before")
    @classmethod
    def _resolve_auto_backend(cls, values: Any) -> Any:
        if not isinstance(values, dict) or str(values.get("backend")).lower() != "auto":
            return values
        uses_vllm = values.get("url") or values.get("command") or find_vllm_executable(None)
        return values | {"backend": "vllm" if uses_vllm else "local"}

    @field_validator("server_arguments", mode="before")
    @classmethod
    def _parse_server_arguments(cls, value: Any) -> Any:
        if isinstance(value, str):  # --set passes a JSON list, or a command line
            value = json.loads(value) if value.lstrip().startswith("[") else shlex.split(value)
        if not isinstance(value, list | tuple):
            return value
        arguments = [str(item) if type(item) in (int, float) else item for item in value]
        for argument in map(str, arguments):
            option = argument.partition("=")[0].replace("_", "-")
            if option in _RESERVED_SERVER_OPTIONS:
                raise ValueError(f"can't set {option}, which hopscope sets")
            if option == "--hf-token" or _SECRET_FIELD.search(argument):
                raise ValueError("may hold no key, since vLLM logs them: use an environment variable such as HF_TOKEN")
        return arguments

    @field_validator("system_prompt", "answer_trigger")
    @classmethod
    def _drop_blank_prompt(cls, value: str | None) -> str | None:
        return value if value and value.strip() else None

    @field_validator("extra_body", mode="before")
    @classmethod
    def _parse_extra_body(cls, value: Any) -> Any:
        fields = json.loads(value) if isinstance(value, str) else value  # --set passes JSON text
        if _SECRET_FIELD.search(json.dumps(fields, default=str)):
            raise ValueError("extra_body is written to run directories, so it may hold no key: see api_key_env")
        reserved_fields = fields.keys() & {"model", "messages", "stream"} if isinstance(fields, dict) else None
        if reserved_fields:
            raise ValueError(f"extra_body can't set {min(reserved_fields)}, which hopscope sets")
        return fields

    @model_validator(mode="after")
    def _validate_backend_keys(self) -> Self:
        if self.backend == "local" and self.extra_body:
            raise ValueError("extra_body applies only to a server, but backend is local")
        if self.batch and self.backend not in ("openai", "litellm"):
            raise ValueError(f"batch = true needs the backend openai or litellm, but backend is {self.backend}")
        # The config is written to run directories, so no value may be a secret.
        if self.api_key_env is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.api_key_env):
            raise ValueError("api_key_env takes the name of an environment variable, such as OPENAI_API_KEY")
        if (self.command or self.server_arguments) and not self.has_local_weights:
            raise ValueError('command and server_arguments apply only to backend = "vllm" without a url')
        if self.url is None and self.backend not in ("local", "vllm", "litellm"):
            raise ValueError(f"backend {self.backend} needs a url, such as http://localhost:8000/v1")
        if self.url is not None and self.backend == "local":
            raise ValueError("a url needs a backend: vllm, llama-server, openai or litellm")
        if self.url is not None and not _SERVER_URL.fullmatch(self.url):
            raise ValueError(
                "url should look like http://localhost:8000/v1, with no password or query: see api_key_env"
            )
        return self


class RaySettings(ConfigSection):
    """The Ray cluster and its workers. An unset value is derived from the cluster's resources."""

    address: str | None = None
    """A running cluster, such as `auto`. If unset, a private cluster starts on this machine."""
    workers: int | None = Field(default=None, ge=1, le=4096)
    """The number of workers. If unset, one per GPU if a model or detector is local, or else one per machine."""
    num_cpus: float | None = Field(default=None, gt=0)
    """CPUs per worker. If unset, an even share. More than any machine has is an error."""
    num_gpus: float | None = Field(default=None, ge=0)
    """GPUs per worker, by the same rules."""


class EngineSettings(ConfigSection):
    """Limits that affect only speed and memory, so a run may resume with other values."""

    concurrency: int | None = Field(default=None, ge=1, le=1024)
    """Questions in flight, and DSPy's `num_threads`. If unset, 128; 1,024 on CUDA; or a served VLM's own limit."""
    step_tokens: int | None = Field(default=None, ge=1)
    """The maximum new tokens in a forward pass. If unset, 1,024 on a CPU, 2,048 on MPS and 8,192 on CUDA."""
    memory_mb: int | None = Field(default=None, ge=1)
    """Memory beyond the weights. Half, up to 1,024, is for activations and images, and the rest is the KV cache."""
    generate_batch: int | None = Field(default=None, ge=1)
    """The batch size of models without continuous batching. If unset, 16; 64 for a text model or on CUDA."""
    image_cache_mb: int = Field(default=4096, ge=0)
    """The size of the disk cache of encoded images. 0 disables it."""
    response_cache_mb: int = Field(default=1024, ge=0)
    """The size of the disk cache of responses. 0 disables it."""


class ImageEncoderSettings(ConfigSection):
    """The local model that embeds images, for programs that retrieve demos or rerank answers by image."""

    model: str = Field(default="facebook/dinov2-small", min_length=1)
    """The hub id or directory of a transformers image encoder with safetensors weights."""
    revision: str | None = None
    """A hub branch or commit."""
    device: str = Field(default="auto", pattern=_DEVICE_PATTERN)
    """As for a model."""


class GrounderSettings(ConfigSection):
    """The grounder, which locates phrases in an image."""

    kind: str = "combined"
    """`combined`, `vlm`, `detector`, `glip`, `scene-graph`, or your own as `file.py:object`."""
    model: str = Field(default="facebook/detr-resnet-50", min_length=1)
    """The detector's hub id or directory. For `glip`, the default is GLIP-T."""
    revision: str | None = None
    """The detector's hub branch or commit."""
    dtype: Dtype = "auto"
    """The detector's dtype, as for a model."""
    detector_threshold: float | None = Field(default=None, ge=0, le=1)
    """The detector's minimum score for a phrase. If unset, 0.1; 0.25 for Grounding DINO; 0.5 for GLIP."""
    vlm_threshold: float = Field(default=0.05, ge=0, le=1)
    """The VLM's minimum score for a phrase."""
    scene_graphs: Path | None = None
    """The file for `scene-graph`. An image's file name, with or without its suffix, is its id."""

    @field_validator("kind")
    @classmethod
    def _normalize_kind(cls, kind: str) -> str:
        if _FILE_REFERENCE.fullmatch(kind):
            return kind
        if kind.lower() not in GROUNDER_KINDS:
            raise ValueError(format_unknown_name("kind", kind, [*GROUNDER_KINDS, "file.py:object"]))
        return kind.lower()

    @model_validator(mode="before")
    @classmethod
    def _set_default_glip_model(cls, values: Any) -> Any:
        is_glip = isinstance(values, dict) and str(values.get("kind")).lower() == "glip"
        return {"model": GLIP_T} | values if is_glip else values

    @model_validator(mode="after")
    def _validate_scene_graphs(self) -> Self:
        if (self.kind == "scene-graph") != (self.scene_graphs is not None):
            raise ValueError('kind = "scene-graph" and a scene_graphs file go together')
        return self


class Config(ConfigSection):
    """The complete configuration. The VLM serves each role that is not set."""

    guide: GuideSetting = "auto"
    """Which models get guides: `auto` (those known to have at most 2 billion parameters), `on` or `off`."""
    vlm: ModelSettings = Field(default_factory=ModelSettings)
    """Takes the calls with an image, and those of every role that is not set, except the trained ones."""
    llm: ModelSettings | None = None
    """Takes the built-in programs' calls without an image."""
    teacher: ModelSettings | None = None
    """Writes demos in `optimize`, steps in `diagnose`, and paths in `train triplets`."""
    reflection: ModelSettings | None = None
    """Writes instructions in `optimize`. If unset, the teacher does."""
    judge: ModelSettings | None = None
    """Scores answers for the `judge` metric, and matches answers in `diagnose`."""
    checker: ModelSettings | None = None
    """Checks generated questions, and proposes scene graphs."""
    answerer: ModelSettings | None = None
    """From `train answerer`. It inherits the VLM's dtype, device, image size, prompt settings and temperature."""
    triplets: ModelSettings | None = None
    """From `train triplets`. It replaces KtPrompt's calls."""
    generator: ModelSettings | None = None
    """From `train generator`. It writes the questions of `generate`."""
    grounder: GrounderSettings = Field(default_factory=GrounderSettings)
    image_encoder: ImageEncoderSettings = Field(default_factory=ImageEncoderSettings)
    engine: EngineSettings = Field(default_factory=EngineSettings)
    ray: RaySettings | None = None

    def get_models(self) -> dict[str, ModelSettings]:
        """Collect the model settings of each role that is set.

        Returns:
            The settings by role. The answerer is a fine-tuned copy of the VLM, so it inherits the VLM's settings.
        """
        models = {role: value for role, value in self if isinstance(value, ModelSettings)}
        if self.answerer:
            models["answerer"] = self.answerer.inherit_settings(self.vlm)
        return models


def get_cache_directory() -> Path:
    """Return the directory of all hopscope caches: `HOPSCOPE_CACHE`, or else `hopscope` in the XDG cache directory."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "hopscope"
    return Path(os.environ.get("HOPSCOPE_CACHE") or default).expanduser()


def find_vllm_executable(command: str | None) -> Path | None:
    """Locate `command`, or else `vllm`, as a path, on `PATH` or beside this Python. Return None if it is missing."""
    search_path = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    name = os.path.expanduser(command or "vllm")  # noqa: PTH111 - `Path` would drop the "./" of a relative path
    executable = shutil.which(name, path=search_path)
    return Path(executable).absolute() if executable else None
