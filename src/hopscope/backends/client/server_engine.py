"""The engine for a model on a server. It probes the server once, and fails if the served model changes."""

import copy
import logging
import os
import re
import threading
from collections import OrderedDict
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from hopscope.backends.base import LOGPROBS, PREFILL, Engine
from hopscope.backends.client import probing
from hopscope.backends.client.batch_queue import allow_batching
from hopscope.backends.client.chat_client import ChatClient
from hopscope.backends.client.image_encoding import ImageResolution
from hopscope.backends.client.json_mode import build_string_keywords
from hopscope.backends.client.model_size import find_parameter_count
from hopscope.backends.client.requests import ServerCapabilities, adapt_turns, get_sampling_fields
from hopscope.backends.concurrency import raise_if_stopped
from hopscope.backends.disk_cache import compute_fingerprint
from hopscope.backends.generation import ChatTurn, Completion, GenerationRequest
from hopscope.config import EngineSettings, ModelSettings
from hopscope.errors import ServerDownError

logger = logging.getLogger(__name__)

_ENDPOINT_VARIABLE = re.compile(r".*_(API_BASE|BASE_URL|ENDPOINT|ENDPOINT_URL)")
_IDENTITY_KEYS = {"backend", "url", "model", "revision", "image_size", "max_tokens", "reasoning_effort", "extra_body"}
_MAX_KNOWN_SERVERS = 64


class ServerInfo(NamedTuple):
    """The name that a server reports for its model, and its capabilities."""

    model: str | None
    capabilities: ServerCapabilities


# Probe results by settings, least recently used first. A later engine only checks that the model is the same.
KNOWN_SERVERS: OrderedDict[str, ServerInfo] = OrderedDict()


class ServerEngine(Engine):
    """Generates completions through a chat completions API.

    Args:
        settings: The model and its server.
        engine_settings: The response cache's limit.
        client: The server's client, or None for the one that `settings` describe.
    """

    def __init__(
        self, settings: ModelSettings, engine_settings: EngineSettings, client: ChatClient | None = None
    ) -> None:
        super().__init__(engine_settings.response_cache_mb)
        name = f"{settings.model} at {settings.url}" if settings.url else settings.model
        self._client = client or ChatClient(settings, name, ImageResolution(settings.image_size))
        self.name = self._client.name
        self.image_size = settings.image_size
        self.has_local_weights = settings.has_local_weights
        self._settings = settings
        self._engine_settings = engine_settings
        self._probe_lock = threading.Lock()
        self._server_info: ServerInfo | None = None
        self._sampling_field_support: dict[str, bool] = {}
        self._engines_by_effort: dict[str, ServerEngine] = {}

    def get_identity(self) -> dict[str, Any]:
        """Return the settings and probe results that affect the output."""
        model, capabilities = self._get_server_info()
        identity = self._settings.model_dump(include=_IDENTITY_KEYS)
        if self._settings.backend == "litellm" and not self._settings.url:  # LiteLLM may read its URL from a variable
            endpoints = {name: value for name, value in os.environ.items() if _ENDPOINT_VARIABLE.fullmatch(name)}
            identity["environment_sha256"] = compute_fingerprint(endpoints)
        return identity | {
            "served_model": model,
            "limit_field": capabilities.limit_field,
            "constraint": capabilities.constraint,
            "logprobs": capabilities.logprobs,
            "temperature": capabilities.temperature,
        }

    def get_cache_key(self) -> str:
        """Return the hash of all that affects a response."""
        return self._cache_key

    def get_parameter_count(self) -> int | None:
        """Return the size of the checkpoint that the model is named after, if there is one."""
        return self._parameter_count

    def create_resized_engine(self, image_size: int) -> Engine:
        """Create a copy that sends images at `image_size`, and shares this engine's connection and probe results."""
        self._get_server_info()
        engine = copy.copy(self)
        vars(engine).pop("_cache_key", None)
        engine.image_size = image_size
        engine._settings = self._settings.model_copy(update={"image_size": image_size})
        engine._client = copy.copy(self._client)
        engine._client.resolution = self._select_resized_resolution(image_size)
        engine._engines_by_effort = {}
        return engine

    def can_enforce(self, regex: str) -> bool:
        """Return whether the server takes `regex`, or a JSON schema that expresses it."""
        constraint = self._get_server_info().capabilities.constraint
        return bool(build_string_keywords(regex)) if constraint == "json_schema" else constraint is not None

    def get_missing_capabilities(self) -> set[str]:
        """Return what the probes did not find."""
        capabilities = self._get_server_info().capabilities
        missing = set()
        if not capabilities.logprobs:
            missing.add(LOGPROBS)
        if not capabilities.constraint:
            missing.add(PREFILL)
        return missing

    def get_sent_turns(self, request: GenerationRequest) -> tuple[ChatTurn, ...]:
        """Return the turns as `adapt_turns` adapts them to the server."""
        return adapt_turns(request, self._select_engine(request)._get_server_info().capabilities)

    def generate(self, request: GenerationRequest) -> Completion:
        """Send a request to the server.

        Args:
            request: The request.

        Returns:
            The completion, with an `error` if it is not a valid answer.

        Raises:
            RequestError: Only this request failed.
            ModelError: The server is down, rejects the config, or now serves another model.
        """
        engine = self._select_engine(request)
        if engine is not self:
            return engine.generate(request)
        model, capabilities = self._get_server_info()
        fields = [field for field in get_sampling_fields(request) if self._accepts_sampling_field(field, capabilities)]
        if fields:
            capabilities = replace(capabilities, sampling_fields=frozenset(fields))
        with allow_batching():
            response, completion = self._client.complete(request, capabilities)
        if response.model != model:
            raise ServerDownError(f"{self.name} has changed its model from {model} to {response.model}")
        self._client.connection.has_served_request = True
        return completion

    @cached_property
    def _cache_key(self) -> str:
        capabilities = self._get_server_info().capabilities
        return compute_fingerprint(self.get_identity(), capabilities.neutral_sampling, capabilities.continues_prefill)

    @cached_property
    def _parameter_count(self) -> int | None:
        return find_parameter_count(self._settings)

    def _select_resized_resolution(self, image_size: int) -> ImageResolution:
        return ImageResolution(image_size)

    def _select_engine(self, request: GenerationRequest) -> "ServerEngine":
        """Return the engine of the request's effort. Each has its own probes, since the effort changes the template."""
        effort = request.reasoning_effort
        if not effort or effort == self._settings.reasoning_effort:
            return self
        with self._probe_lock:
            if effort not in self._engines_by_effort:
                settings = self._settings.model_copy(update={"reasoning_effort": effort})
                engine = type(self)(settings, self._engine_settings)
                engine._client.connection = self._client.connection  # one request limit for the server
                engine._client.resolution = self._client.resolution
                self._engines_by_effort[effort] = engine
            return self._engines_by_effort[effort]

    def _accepts_sampling_field(self, field: str, capabilities: ServerCapabilities) -> bool:
        with self._probe_lock:
            if field not in self._sampling_field_support:
                is_accepted = probing.accepts_sampling_field(self._client, capabilities, field)
                self._sampling_field_support[field] = is_accepted
                if not is_accepted and field != "seed":  # servers treat a seed as best effort anyway
                    logger.warning("%s takes no %s, so it samples without one", self.name, field)
            return self._sampling_field_support[field]

    def _get_server_info(self) -> ServerInfo:
        if self._server_info is None:
            with self._probe_lock:
                self._server_info = self._server_info or self._probe_server()
            raise_if_stopped()  # a run that was stopped while a probe hung must not go on to open its directory
        return self._server_info

    def _get_probe_key(self) -> str:
        return self._settings.model_dump_json()

    def _probe_server(self) -> ServerInfo:
        key = self._get_probe_key()
        info = KNOWN_SERVERS.pop(key, None)
        health_check = probing.check_health(self._client, info.capabilities if info else None)
        if info is None or info.model != health_check.response.model:
            info = ServerInfo(health_check.response.model, probing.probe_capabilities(self._client, health_check))
        KNOWN_SERVERS[key] = info
        if len(KNOWN_SERVERS) > _MAX_KNOWN_SERVERS:
            KNOWN_SERVERS.popitem(last=False)
        return info
