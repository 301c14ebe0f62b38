"""Limit concurrent requests to a server, retry transient errors, and tell a failed request from a failed server."""

import logging
import random
import threading
import time

from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from hopscope.backends.client.json_mode import JsonObject
from hopscope.backends.client.metered_transport import MeteredTransport
from hopscope.backends.client.responses import ChatResponse
from hopscope.backends.client.transports import TransportError, create_transport
from hopscope.backends.client.vllm_server import ServerHandle
from hopscope.backends.concurrency import raise_if_stopped
from hopscope.config import ModelSettings
from hopscope.errors import ModelError, RequestError, ServerDownError

logger = logging.getLogger(__name__)

INITIAL_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 30
_MAX_RETRY_AFTER_SECONDS = 300
_FAIL_FAST_SECONDS = 10  # after a server fails, queued requests fail for this long without being sent
_FATAL_STATUSES = (401, 402, 403, 404)
_TRANSIENT_CLIENT_STATUSES = (408, 409, 429)


class RejectedRequestError(RequestError):
    """The server rejected the request's content with a 4xx status."""


class ServerConnection:
    """Sends requests to one server.

    Attributes:
        transport: Makes each single attempt.
        has_served_request: Whether a request other than a probe has succeeded. The engine sets it.

    Args:
        settings: The model's settings, with its `concurrency` and `retries`.
        name: The server's name in messages.
        handle: The server, if hopscope starts it.
    """

    def __init__(self, settings: ModelSettings, name: str, handle: ServerHandle | None = None) -> None:
        self.transport = MeteredTransport(create_transport(settings, handle), settings, name)
        self.has_served_request = False
        self._name = name
        self._max_attempts = settings.retries + 1
        self._request_slots = threading.Semaphore(settings.max_concurrent_requests)
        self._paused_until = 0.0
        self._failing_until = 0.0
        self._server_error = ModelError()
        self._has_warned = False
        self._health_check_body: JsonObject | None = None  # the first request that succeeded

    def send(self, body: JsonObject, timeout: float) -> ChatResponse:
        """Send a request, and retry it after a transient error.

        Args:
            body: The request's JSON.
            timeout: The deadline of each attempt, in seconds.

        Returns:
            The response.

        Raises:
            RequestError: Only this request failed.
            ModelError: The server is down, or rejects the key, model, URL or account.
        """
        retrying = Retrying(
            retry=retry_if_exception_type(TransportError),
            stop=stop_after_attempt(self._max_attempts),
            wait=self._compute_backoff,
            before_sleep=self._prepare_retry,
            reraise=True,
        )
        # A request keeps its slot while it waits, so that an overloaded server is not sent others in its place.
        with self._request_slots:
            try:
                return retrying(self._send_once, body, timeout)
            except TransportError as error:
                if error.status != 429 and self._is_healthy(timeout):
                    raise RequestError(f"{self._name} failed on this request: {error}") from None
                raise self._mark_failed(ServerDownError(f"{self._name} does not answer: {error}")) from None

    def _send_once(self, body: JsonObject, timeout: float) -> ChatResponse:
        pause_seconds = self._paused_until - time.monotonic()
        if pause_seconds > 0:  # even a sleep of 0 seconds gives up the GIL
            time.sleep(pause_seconds)
        raise_if_stopped()
        if time.monotonic() < self._failing_until:
            raise self._server_error
        try:
            response = self.transport.send(body, timeout)
        except TransportError as error:
            self._raise_if_permanent(error)
            raise
        self._health_check_body = self._health_check_body or body
        return response

    def _raise_if_permanent(self, error: TransportError) -> None:
        status = error.status or 0
        if status in _FATAL_STATUSES or 300 <= status < 400:
            message = f"{self._name} refuses the key, the model or the address: {error}"
            raise self._mark_failed(ModelError(message)) from None
        if error.is_quota_error:
            raise self._mark_failed(ServerDownError(f"{self._name} refuses the account: {error}")) from None
        if 0 < status < 500 and status not in _TRANSIENT_CLIENT_STATUSES:
            raise RejectedRequestError(f"{self._name} refuses this request: {error}") from None
        if (error.retry_after or 0) > _MAX_RETRY_AFTER_SECONDS:
            message = f"{self._name} asks for a wait of {error.retry_after:.0f} s: {error}"
            raise self._mark_failed(ServerDownError(message)) from None

    def _compute_backoff(self, state: RetryCallState) -> float:
        error = _get_transport_error(state)
        backoff = wait_exponential(multiplier=INITIAL_BACKOFF_SECONDS, max=_MAX_BACKOFF_SECONDS)(state)
        # A server that passes the health check and fails every real request is broken, and not overloaded.
        if error.status == 500 and self._health_check_body and not self.has_served_request:
            backoff = INITIAL_BACKOFF_SECONDS / 4
        return max(error.retry_after or 0, backoff * random.uniform(1, 1.5))

    def _prepare_retry(self, state: RetryCallState) -> None:
        error = _get_transport_error(state)
        if not self._has_warned:
            self._has_warned = True
            logger.warning("%s: %s; retrying", self._name, error)
        if error.status == 429:  # a rate limit applies to all requests
            self._paused_until = max(self._paused_until, time.monotonic() + state.upcoming_sleep)

    def _is_healthy(self, timeout: float) -> bool:
        if self._health_check_body is None:
            return False
        try:
            self.transport.send(self._health_check_body, timeout)
        except TransportError:
            return False
        return True

    def _mark_failed(self, error: ModelError) -> ModelError:
        """Make requests fail with `error` for a while, and return it."""
        self._server_error = error
        self._failing_until = time.monotonic() + _FAIL_FAST_SECONDS
        return error


def _get_transport_error(state: RetryCallState) -> TransportError:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, TransportError)  # no other outcome is retried
    return error
