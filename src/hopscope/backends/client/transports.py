"""Send one chat completion request over HTTP or through LiteLLM, with a deadline. Only this module reads API keys."""

import asyncio
import atexit
import json
import os
import re
import threading
import time
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import wait
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any
from urllib.parse import urlparse
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
import orjson
from pydantic import ValidationError

from hopscope.backends.client.json_mode import JsonObject
from hopscope.backends.client.responses import ChatResponse
from hopscope.backends.client.vllm_server import ServerHandle
from hopscope.config import ModelSettings
from hopscope.errors import ModelError, require_extra
from hopscope.redaction import redact_secrets, register_secret

MAX_RESPONSE_BYTES = 64 * 2**20
_PROVIDER_KEY_VARIABLE = re.compile(r"\w+_(API_KEY|ACCESS_KEY|TOKEN)")
_RETRY_DELAY_FIELD = re.compile(r"retryDelay\W{1,8}(\d+(?:\.\d+)?)s")  # Gemini sends no Retry-After header
_EVENT_LOOP_LOCK = threading.Lock()
# LiteLLM downloads each of these tables from GitHub, unless a variable tells it to use its local copy.
_LITELLM_TABLES = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")


class TransportError(Exception):
    """One attempt failed. The message is redacted and shortened.

    Attributes:
        status: The HTTP status, or None if no usable response arrived.
        retry_after: The delay in seconds that the server asked for, if any.
        is_quota_error: Whether the account has no credit. OpenAI reports that as a 429, which no retry resolves.
    """

    def __init__(self, status: int | None, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(" ".join(redact_secrets(message[:100_000]).split())[:400])
        self.status = status
        retry_delay = _RETRY_DELAY_FIELD.search(message)
        self.retry_after = parse_retry_after(retry_delay[1] if retry_delay else (headers or {}).get("retry-after"))
        self.is_quota_error = "insufficient_quota" in message


@dataclass(frozen=True)
class Transport:
    """Sends requests on a shared background event loop.

    Attributes:
        post: A coroutine function from a body and a timeout in seconds to the response's JSON.
        is_reasoning_model: Whether the model is known to reason before it answers.
        api_keys: The keys that requests may carry, which are removed from any response that echoes them.
        handle: The server, if hopscope starts it.
    """

    post: Callable[[JsonObject, float], Coroutine[Any, Any, Any]]
    is_reasoning_model: bool = False
    api_keys: tuple[str, ...] = field(default=(), repr=False)
    handle: ServerHandle | None = None

    def send(self, body: JsonObject, timeout: float) -> ChatResponse:
        """Make one attempt.

        Args:
            body: The request's JSON.
            timeout: The deadline for the whole response, in seconds. An HTTP client's own timeout applies to each
                read, so it would not end a response that arrives slowly.

        Returns:
            The parsed response.

        Raises:
            TransportError: The attempt failed or timed out, or the response is not a chat completion.
            ModelError: The server that hopscope starts has failed.
        """
        if self.handle:
            self.handle.wait_until_ready()
        with _EVENT_LOOP_LOCK:
            loop = _get_event_loop()
        coroutine = self._post_with_deadline(body, timeout)
        # An empty context keeps the loop from holding references to the caller's models.
        future = Context().run(asyncio.run_coroutine_threadsafe, coroutine, loop)
        try:
            return ChatResponse.model_validate(future.result()).redact_keys(self.api_keys)
        except TimeoutError:
            message = f"Timeout: no complete response within {timeout:g} s; see the timeout setting"
            raise TransportError(None, message) from None
        except ValidationError:
            raise TransportError(None, f"the response is not a chat completion: {future.result()}") from None

    async def _post_with_deadline(self, body: JsonObject, timeout: float) -> Any:
        async with asyncio.timeout(timeout):  # `wait_for` would create a second task
            return await self.post(body, timeout)


def create_transport(settings: ModelSettings, handle: ServerHandle | None = None) -> Transport:
    """Create the transport of a model's back end.

    Args:
        settings: The model's settings.
        handle: The server, if hopscope starts it. It then supplies the URL and the key.

    Returns:
        The transport, with the key from the variable that `api_key_env` names.

    Raises:
        ModelError: That variable holds no valid key, or LiteLLM is needed and not installed.
    """
    if handle:
        return _create_http_transport(lambda: handle.url, handle.server.api_key, proxy=None, handle=handle)
    api_key = os.environ.get(settings.api_key_env, "").strip() if settings.api_key_env else None
    if api_key is not None and not re.fullmatch(r"[!-~]+", api_key):
        raise ModelError(f"{settings.model}: the environment variable that api_key_env names holds no key")
    if api_key:
        register_secret(api_key)
    if settings.backend == "litellm":
        return _create_litellm_transport(settings, api_key)
    url = str(settings.url).rstrip("/")
    return _create_http_transport(lambda: url, api_key, _find_proxy(url))


def parse_retry_after(header: str | None) -> float | None:
    """Convert a `Retry-After` header, which holds seconds or a date, to seconds. Return None if it holds neither."""
    with suppress(ValueError):
        return float(header or "")
    with suppress(ValueError):
        return parsedate_to_datetime(header or "").timestamp() - time.time()
    return None


@cache
def _get_event_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="hopscope-requests", daemon=True).start()
    return loop


@cache
def _get_http_session() -> aiohttp.ClientSession:
    """Return the session of all servers, so that many configs share one connection pool. Call it on the event loop."""
    # Most servers close an idle connection after five seconds. httpx2 finds each system's certificates.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=4, ssl=httpx2.create_ssl_context())
    no_timeout = aiohttp.ClientTimeout()
    session = aiohttp.ClientSession(connector=connector, timeout=no_timeout, cookie_jar=aiohttp.DummyCookieJar())
    loop = asyncio.get_running_loop()
    atexit.register(lambda: wait([asyncio.run_coroutine_threadsafe(session.close(), loop)], timeout=1))
    return session


def _create_http_transport(
    get_url: Callable[[], str], api_key: str | None, proxy: str | None, handle: ServerHandle | None = None
) -> Transport:
    headers = {"Content-Type": "application/json"}
    if api_key:  # only the named key: OPENAI_API_KEY must not go to whichever server a config names
        headers["Authorization"] = f"Bearer {api_key}"
    options: dict[str, Any] = {"headers": headers, "proxy": proxy, "allow_redirects": False}

    async def post(body: JsonObject, timeout: float) -> Any:
        url = f"{get_url()}/chat/completions"
        try:
            async with _get_http_session().post(url, data=orjson.dumps(body), **options) as response:
                content = bytearray()
                async for chunk in response.content.iter_any():
                    content += chunk
                    if len(content) > MAX_RESPONSE_BYTES:
                        raise TransportError(None, f"the response is larger than {MAX_RESPONSE_BYTES >> 20} MB")
            if not 200 <= response.status < 300:
                message = f"{response.status} {content.decode(errors='replace')}"
                raise TransportError(response.status, message, response.headers)
            return json.loads(content)
        except (aiohttp.ClientError, ValueError, RecursionError) as error:
            raise TransportError(None, f"{type(error).__name__}: {error}") from None

    return Transport(post, api_keys=(api_key,) if api_key else (), handle=handle)


def _find_proxy(url: str) -> str | None:
    """Read the proxy from the environment. aiohttp's `trust_env` would also send passwords from `.netrc`."""
    address = urlparse(url)
    proxies = getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(address.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _create_litellm_transport(settings: ModelSettings, api_key: str | None) -> Transport:
    require_extra("litellm", "this back end", "litellm")
    for table in _LITELLM_TABLES:
        os.environ.setdefault(f"LITELLM_LOCAL_{table}", "True")
    import litellm

    litellm.suppress_debug_info = True
    if settings.url and not api_key:
        api_key = "none"  # otherwise LiteLLM would send the provider's key to this URL

    async def post(body: JsonObject, timeout: float) -> Any:
        client_options = {"api_base": settings.url, "api_key": api_key, "timeout": timeout, "max_retries": 0}
        try:
            response = await litellm.acompletion(**body | client_options)
        except Exception as error:
            headers = getattr(error, "litellm_response_headers", None)
            error_body = getattr(error.__context__, "body", None) or ""  # has the error code, which the message omits
            raise TransportError(getattr(error, "status_code", 400), f"{error} {error_body}", headers) from None
        hidden_parameters = getattr(response, "_hidden_params", {})  # where LiteLLM documents the cost
        return response.model_dump(warnings=False) | {"cost": hidden_parameters.get("response_cost")}

    provider_keys = [value.strip() for name, value in os.environ.items() if _PROVIDER_KEY_VARIABLE.fullmatch(name)]
    api_keys = (api_key,) if api_key else tuple(provider_keys)
    return Transport(post, litellm.supports_reasoning(settings.model), api_keys)


if hasattr(os, "register_at_fork"):  # a child process has neither the loop's thread nor the connections
    os.register_at_fork(after_in_child=_get_event_loop.cache_clear)
    os.register_at_fork(after_in_child=_get_http_session.cache_clear)
