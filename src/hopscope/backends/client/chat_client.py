"""Get the completion of a request from a server, with a token limit and timeout that leave room for reasoning."""

from typing import NamedTuple

from hopscope.backends.client.connection import RejectedRequestError, ServerConnection
from hopscope.backends.client.image_encoding import ImageResolution
from hopscope.backends.client.requests import ServerCapabilities, build_request_body, compute_token_limit
from hopscope.backends.client.responses import ChatResponse, parse_response
from hopscope.backends.client.vllm_server import ServerHandle
from hopscope.backends.generation import Completion, GenerationRequest
from hopscope.config import ModelSettings

REASONING_TOKENS = 8192
LONG_REASONING_TOKENS = 32768
_SHORT_REASONING_EFFORTS = (None, "none", "minimal", "low", "medium")
_REASONING_TIMEOUT_SECONDS = 600
_MAX_SAFE_TOKEN_LIMIT = 64  # fits any context, so a server that rejects it has another reason


def get_reasoning_token_limit(effort: str | None) -> int:
    """Return the number of tokens that a request allows for reasoning at `effort`."""
    return REASONING_TOKENS if effort in _SHORT_REASONING_EFFORTS else LONG_REASONING_TOKENS


class ChatResult(NamedTuple):
    """A server's response, and the completion that was parsed from it."""

    response: ChatResponse
    completion: Completion


class ChatClient:
    """The client of one model on a server.

    Attributes:
        is_reasoning_model: Whether the model reasons. It becomes True at the first response with reasoning, since
            some models reason only about harder questions.

    Args:
        settings: The model's settings.
        name: The server's name in messages.
        resolution: How images are scaled.
        handle: The server, if hopscope starts it.
    """

    def __init__(
        self, settings: ModelSettings, name: str, resolution: ImageResolution, handle: ServerHandle | None = None
    ) -> None:
        self.settings = settings
        self.name = name
        self.resolution = resolution
        self.connection = ServerConnection(settings, name, handle)
        self.is_reasoning_model = self.connection.transport.is_reasoning_model or self.is_reasoning_requested

    @property
    def is_reasoning_requested(self) -> bool:
        """Whether `reasoning_effort` asks for reasoning."""
        return self.settings.reasoning_effort not in (None, "none")

    def complete(self, request: GenerationRequest, capabilities: ServerCapabilities) -> ChatResult:
        """Send a request, and send it again with a higher limit if unexpected reasoning used up the first.

        Args:
            request: The request.
            capabilities: The fields that the server supports.

        Returns:
            The last response and its completion, whose cost includes both requests.
        """
        settings = self.settings
        answer_limit = settings.max_tokens or compute_token_limit(request, capabilities)
        reasoning_limit = answer_limit + get_reasoning_token_limit(settings.reasoning_effort)
        expects_reasoning = (
            self.is_reasoning_model
            or capabilities.starts_in_reasoning
            or capabilities.limit_field == "max_completion_tokens"
        )
        if settings.max_tokens:
            response = self._send(request, capabilities, settings.max_tokens)
        elif expects_reasoning:
            response = self.send_within_context(request, capabilities, reasoning_limit)
        else:
            response = self.send_within_context(request, capabilities, answer_limit)
            if response.is_truncated and response.has_reasoning:
                first_cost = response.cost
                response = self.send_within_context(request, capabilities, reasoning_limit)
                if first_cost and response.cost:
                    response.cost += first_cost

        return ChatResult(response, parse_response(response, request, capabilities, answer_limit))

    def send_within_context(
        self, request: GenerationRequest, capabilities: ServerCapabilities, token_limit: int
    ) -> ChatResponse:
        """Send a request with `token_limit`, or with the server's own limit if that exceeds its context."""
        try:
            return self._send(request, capabilities, token_limit)
        except RejectedRequestError as error:
            if token_limit <= _MAX_SAFE_TOKEN_LIMIT or "token" not in str(error).lower():
                raise
        return self._send(request, capabilities, None)

    def _send(
        self, request: GenerationRequest, capabilities: ServerCapabilities, token_limit: int | None
    ) -> ChatResponse:
        timeout = self.settings.timeout
        if (token_limit is None or token_limit > REASONING_TOKENS) and "timeout" not in self.settings.model_fields_set:
            timeout = _REASONING_TIMEOUT_SECONDS
        body = build_request_body(request, self.settings, capabilities, token_limit, self.resolution)
        response = self.connection.send(body, timeout)
        if response.has_reasoning:
            self.is_reasoning_model = True
        return response
