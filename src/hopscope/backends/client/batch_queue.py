"""Collect concurrent requests into batches, and record each batch's id so that a killed run collects its results."""

import hashlib
import json
import logging
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

import orjson
from pydantic import ValidationError

from hopscope.backends.client.batch_apis import BatchLostError, BatchResults, create_batch_api
from hopscope.backends.client.json_mode import JsonObject
from hopscope.backends.client.responses import ChatResponse
from hopscope.backends.client.transports import TransportError
from hopscope.backends.disk_cache import compute_fingerprint
from hopscope.backends.response_scope import CURRENT_SCOPE
from hopscope.config import ModelSettings
from hopscope.errors import RequestError

logger = logging.getLogger(__name__)

IDLE_SECONDS = 2.0  # a batch is submitted once no request has arrived for this long
_MAX_POLL_SECONDS = 60
_MAX_BATCH_BYTES = 190 * 10**6  # OpenAI accepts 200 MB, and Anthropic 256 MB
_is_batching_allowed = ContextVar("is_batching_allowed", default=False)


@dataclass(eq=False)
class _Batch:
    """A batch that is being filled, or was submitted. `results` completes when the provider has ended it."""

    journal_directory: Path | None
    lines: list[bytes] = field(default_factory=list)
    request_ids: list[str] = field(default_factory=list)
    byte_count: int = 0
    last_request_time: float = field(default_factory=time.monotonic)
    id: str | None = None
    is_started: bool = False
    results: Future[BatchResults] = field(default_factory=Future)


@contextmanager
def allow_batching() -> Iterator[None]:
    """Let the requests of a `with` block wait for a batch. Probes are sent outside one, and so are answered at once."""
    token = _is_batching_allowed.set(True)
    try:
        yield
    finally:
        _is_batching_allowed.reset(token)


def is_batching_allowed() -> bool:
    """Return whether the caller is inside `allow_batching`."""
    return _is_batching_allowed.get()


class BatchQueue:
    """Sends one model's requests through its provider's batch API.

    Args:
        settings: The model's settings.
        name: The server's name in messages.
        api_keys: The keys to remove from responses.
    """

    def __init__(self, settings: ModelSettings, name: str, api_keys: tuple[str, ...]) -> None:
        self._api = create_batch_api(settings, name)
        self._name = name
        self._api_keys = api_keys
        self._endpoint_key = compute_fingerprint(settings.backend, settings.url, settings.model)[:16]
        self._lock = threading.Lock()
        self._body_counts: Counter[tuple[Path | None, str]] = Counter()
        # Both are keyed by the journal directory, since interleaved runs resume separately.
        self._open_batches: dict[Path | None, _Batch] = {}
        self._journaled_batches: dict[Path | None, dict[str, _Batch]] = {}

    def send(self, body: JsonObject) -> ChatResponse:
        """Add a request to a batch, unless an interrupted run has submitted it, and wait for its response.

        Args:
            body: The request's JSON, in the format of chat completions.

        Returns:
            The response.

        Raises:
            TransportError: The provider reports an error for this request, or did not run it in time.
            RequestError: The result is not a chat completion.
            ModelError: The batch could not be submitted or collected.
        """
        scope = CURRENT_SCOPE.get()
        directory = scope.state_directory / "batches" / self._endpoint_key if scope and scope.state_directory else None
        body_digest = hashlib.sha256(orjson.dumps(body)).hexdigest()[:48]
        with self._lock:
            self._body_counts[directory, body_digest] += 1  # a retry or a repeat is a request of its own
            request_id = f"{body_digest}-{self._body_counts[directory, body_digest]}"
            if directory not in self._journaled_batches:
                self._journaled_batches[directory] = _read_journal(directory)
            batch = self._journaled_batches[directory].pop(request_id, None)
            batch = batch or self._add_request(directory, request_id, body)
            if not batch.is_started:
                batch.is_started = True
                threading.Thread(target=self._run_batch, args=(batch,), name="hopscope-batch", daemon=True).start()
        result = batch.results.result().get(request_id)
        if result is None:
            raise TransportError(408, f"batch {batch.id} ended before it ran this request")
        try:
            return ChatResponse.model_validate(self._api.parse_result(result, body)).redact_keys(self._api_keys)
        except (ValidationError, LookupError, TypeError):
            raise RequestError(f"{self._name}: a result of batch {batch.id} is not a chat completion") from None

    def _add_request(self, directory: Path | None, request_id: str, body: JsonObject) -> _Batch:
        line = orjson.dumps(self._api.build_request(request_id, body))
        batch = self._open_batches.get(directory)
        if batch is None or batch.byte_count + len(line) > _MAX_BATCH_BYTES:
            batch = self._open_batches[directory] = _Batch(directory)
        batch.lines.append(line)
        batch.request_ids.append(request_id)
        batch.byte_count += len(line)
        batch.last_request_time = time.monotonic()
        return batch

    def _run_batch(self, batch: _Batch) -> None:
        try:
            batch_id = batch.id or self._submit_when_idle(batch)
            logger.info("Waiting for batch %s of %d requests. A rerun resumes it.", batch_id, len(batch.request_ids))
            poll_seconds = IDLE_SECONDS
            results = self._api.fetch_results(batch_id)
            while results is None:
                time.sleep(poll_seconds)
                poll_seconds = min(1.5 * poll_seconds, _MAX_POLL_SECONDS)
                results = self._api.fetch_results(batch_id)
            batch.results.set_result(results)
        except Exception as error:
            if isinstance(error, BatchLostError) and batch.journal_directory and batch.id:
                _get_journal_file(batch.journal_directory, batch.id).unlink(missing_ok=True)
            batch.results.set_exception(error)

    def _submit_when_idle(self, batch: _Batch) -> str:
        while time.monotonic() < batch.last_request_time + IDLE_SECONDS:
            time.sleep(IDLE_SECONDS / 4)
        with self._lock:
            if self._open_batches.get(batch.journal_directory) is batch:
                del self._open_batches[batch.journal_directory]
        if batch.journal_directory:  # before the submission, so that an unwritable directory loses no batch
            batch.journal_directory.mkdir(parents=True, exist_ok=True)
        batch.id = self._api.submit(batch.lines)
        batch.lines.clear()
        if batch.journal_directory:
            journal_file = _get_journal_file(batch.journal_directory, batch.id)
            temporary_file = journal_file.with_suffix(".partial")
            temporary_file.write_bytes(orjson.dumps({"id": batch.id, "requests": batch.request_ids}))
            temporary_file.replace(journal_file)
        return batch.id


def _get_journal_file(directory: Path, batch_id: str) -> Path:
    return directory / f"{compute_fingerprint(batch_id)}.json"


def _read_journal(directory: Path | None) -> dict[str, _Batch]:
    """Return the batch of each request that an interrupted run submitted."""
    batches: dict[str, _Batch] = {}
    for file in directory.glob("*.json") if directory else ():
        entry = json.loads(file.read_bytes())
        batch = _Batch(directory, request_ids=entry["requests"], id=entry["id"])
        batches |= dict.fromkeys(batch.request_ids, batch)
    return batches
