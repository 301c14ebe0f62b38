"""Submit and collect batches through OpenAI's Batch API and Anthropic's Message Batches API."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import httpx2
import orjson
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from hopscope.backends.client.json_mode import JsonObject
from hopscope.backends.client.transports import TransportError
from hopscope.config import ModelSettings
from hopscope.errors import ModelError, ServerDownError
from hopscope.redaction import register_secret

BatchResults = dict[str, JsonObject]  # the lines of the result files, by `custom_id`
_TRANSFER_TIMEOUT_SECONDS = 600
_ANTHROPIC_ERROR_STATUSES = {"rate_limit_error": 429, "api_error": 500, "timeout_error": 504, "overloaded_error": 529}


class BatchLostError(ServerDownError):
    """A batch failed as a whole or no longer exists, so a rerun must submit its requests again."""


class BatchApi(ABC):
    """The batch endpoints of one provider.

    Args:
        settings: The model's settings.
        name: The server's name in messages.
        url: The base URL of the endpoints.
        headers: The authentication and version headers.
    """

    def __init__(self, settings: ModelSettings, name: str, url: str, headers: dict[str, str]) -> None:
        self._settings = settings
        self._name = name
        self._url = url
        self._headers = headers

    @abstractmethod
    def build_request(self, request_id: str, body: JsonObject) -> JsonObject:
        """Convert the body of a chat completion request to an entry of a batch."""

    @abstractmethod
    def submit(self, lines: Sequence[bytes]) -> str:
        """Create a batch from serialized entries, and return its id."""

    @abstractmethod
    def fetch_results(self, batch_id: str) -> BatchResults | None:
        """Return a batch's results, or None if it has not ended."""

    @abstractmethod
    def parse_result(self, result: JsonObject, body: JsonObject) -> Any:
        """Convert the result of the request `body` to a chat completion's JSON, or raise `TransportError`."""

    def _send(self, method: str, path: str, **options: Any) -> httpx2.Response:
        """Send a request. A POST is not retried after a lost response, since it may have created a batch."""

        def is_transient(error: BaseException) -> bool:
            status = error.response.status_code if isinstance(error, httpx2.HTTPStatusError) else None
            return status == 429 or (method == "GET" and (status is None or status >= 500))

        def send_once() -> httpx2.Response:
            url = self._url + path
            response = httpx2.request(method, url, headers=headers, timeout=_TRANSFER_TIMEOUT_SECONDS, **options)
            return response.raise_for_status()

        headers = self._headers | options.pop("headers", {})
        retrying = Retrying(
            retry=retry_if_exception(is_transient),
            stop=stop_after_attempt(self._settings.retries + 1),
            wait=wait_exponential(max=60),
            reraise=True,
        )
        try:
            return retrying(send_once)
        except httpx2.HTTPStatusError as error:
            status = error.response.status_code
            message = f"{self._name}: the batch API answered {method} {path} with {status} {error.response.text[:300]}"
            raise (BatchLostError if status == 404 else ServerDownError)(message) from None
        except httpx2.HTTPError as error:
            raise ServerDownError(f"{self._name}: the batch API does not answer {method} {path}: {error}") from None

    def _download_results(self, path: str) -> BatchResults:
        lines = self._send("GET", path).content.splitlines()
        return {result["custom_id"]: result for result in map(orjson.loads, filter(None, lines))}


class OpenAiBatchApi(BatchApi):
    """A batch is an uploaded JSON Lines file, and its results are an output file and an error file."""

    def build_request(self, request_id: str, body: JsonObject) -> JsonObject:
        if self._settings.backend == "litellm":
            model, parameters = _map_parameters(body, "openai")
            extra_fields = parameters.pop("extra_body", {})
            body = {"model": model, "messages": body["messages"], **parameters, **extra_fields}
        return {"custom_id": request_id, "method": "POST", "url": "/v1/chat/completions", "body": body}

    def submit(self, lines: Sequence[bytes]) -> str:
        files = {"file": ("requests.jsonl", b"\n".join(lines) + b"\n")}
        file_id = self._send("POST", "/files", data={"purpose": "batch"}, files=files).json()["id"]
        batch = {"input_file_id": file_id, "endpoint": "/v1/chat/completions", "completion_window": "24h"}
        return str(self._send("POST", "/batches", json=batch).json()["id"])

    def fetch_results(self, batch_id: str) -> BatchResults | None:
        batch = self._send("GET", f"/batches/{quote(batch_id, safe='')}").json()
        if batch["status"] == "failed":
            raise BatchLostError(f"{self._name}: batch {batch_id} failed: {str(batch.get('errors'))[:400]}")
        if batch["status"] not in ("completed", "expired", "cancelled"):
            return None
        results: BatchResults = {}
        for file_id in filter(None, [batch.get("output_file_id"), batch.get("error_file_id")]):
            results |= self._download_results(f"/files/{quote(file_id, safe='')}/content")
        return results

    def parse_result(self, result: JsonObject, body: JsonObject) -> Any:
        response = result.get("response")
        if not response:  # the batch expired first
            raise TransportError(408, str(result.get("error")))
        if response["status_code"] != 200:
            raise TransportError(response["status_code"], f"{response['status_code']} {response['body']}")
        return response["body"]


class AnthropicBatchApi(BatchApi):
    """A batch is a list of Messages requests. LiteLLM translates them, as it does outside a batch."""

    def build_request(self, request_id: str, body: JsonObject) -> JsonObject:
        import litellm

        model, parameters = _map_parameters(body, "anthropic")
        parameters.pop("json_mode", None)
        config = litellm.AnthropicConfig()
        self._headers |= config.update_headers_with_optional_anthropic_beta({}, parameters)
        messages = orjson.loads(orjson.dumps(body["messages"]))  # LiteLLM removes the system message in place
        return {"custom_id": request_id, "params": config.transform_request(model, messages, parameters, {}, {})}

    def submit(self, lines: Sequence[bytes]) -> str:
        content = b'{"requests":[' + b",".join(lines) + b"]}"
        headers = {"Content-Type": "application/json"}
        return str(self._send("POST", "/v1/messages/batches", content=content, headers=headers).json()["id"])

    def fetch_results(self, batch_id: str) -> BatchResults | None:
        path = f"/v1/messages/batches/{quote(batch_id, safe='')}"
        if self._send("GET", path).json()["processing_status"] != "ended":
            return None
        return self._download_results(f"{path}/results")  # not `results_url`, which could send the key to another host

    def parse_result(self, result: JsonObject, body: JsonObject) -> Any:
        import litellm

        outcome = result["result"]
        if outcome["type"] == "errored":
            error = outcome["error"]["error"]
            raise TransportError(_ANTHROPIC_ERROR_STATUSES.get(error["type"], 400), str(error))
        if outcome["type"] != "succeeded":
            raise TransportError(408, f"the batch's request is {outcome['type']}")
        is_json_mode = _map_parameters(body, "anthropic")[1].get("json_mode")
        raw_response: Any = httpx2.Response(200)
        response = litellm.AnthropicConfig().transform_parsed_response(
            outcome["message"], raw_response, litellm.ModelResponse(), is_json_mode
        )
        return response.model_dump(warnings=False)


def create_batch_api(settings: ModelSettings, name: str) -> BatchApi:
    """Select the batch API of a model's provider.

    Args:
        settings: The model's settings. Without a `url`, the provider's usual variables give the URL and the key.
        name: The server's name in messages.

    Returns:
        The API's client.

    Raises:
        ModelError: The provider is neither OpenAI nor Anthropic.
    """
    provider: str = settings.backend
    if provider == "litellm":
        import litellm

        provider = litellm.get_llm_provider(settings.model)[1]
    if provider not in ("openai", "anthropic"):
        raise ModelError(f"{name}: batch = true needs OpenAI's or Anthropic's API, but the provider is {provider}")
    prefix = provider.upper()
    key_variable = settings.api_key_env or (None if settings.url else f"{prefix}_API_KEY")
    api_key = os.environ.get(key_variable, "").strip() if key_variable else ""
    if api_key:
        register_secret(api_key)
    url = settings.url or os.environ.get(f"{prefix}_BASE_URL") or os.environ.get(f"{prefix}_API_BASE")
    if provider == "openai":
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        return OpenAiBatchApi(settings, name, (url or "https://api.openai.com/v1").rstrip("/"), headers)
    url = (url or "https://api.anthropic.com").rstrip("/").removesuffix("/v1/messages")
    return AnthropicBatchApi(settings, name, url, {"x-api-key": api_key, "anthropic-version": "2023-06-01"})


def _map_parameters(body: JsonObject, provider: str) -> tuple[str, dict[str, Any]]:
    """Return the provider's name for the model, and its form of the other fields, as LiteLLM would send them."""
    import litellm

    model = body["model"].removeprefix(f"{provider}/")
    fields = {name: value for name, value in body.items() if name not in ("model", "messages")}
    return model, litellm.utils.get_optional_params(model=model, custom_llm_provider=provider, **fields)
