"""Price every attempt to reach a server, and reserve its worst case first. Probes and retries pass through here too."""

import base64
import math
from typing import NamedTuple

import orjson

from hopscope.backends.client.batch_queue import BatchQueue, is_batching_allowed
from hopscope.backends.client.json_mode import JsonObject
from hopscope.backends.client.responses import ChatResponse
from hopscope.backends.client.transports import Transport, TransportError
from hopscope.backends.cost_meter import CostMeter, CostTotals, get_cost_meter
from hopscope.backends.dry_run import PIXELS_PER_TOKEN, get_dry_run
from hopscope.backends.prices import BATCH_PRICE_FACTOR, PRICE_ADVICE, compute_price, has_declared_price
from hopscope.config import ModelSettings
from hopscope.data.image_loader import read_image_size
from hopscope.errors import ModelError

_TEMPLATE_TOKENS = 128
_TOOL_PROMPT_TOKENS = 512  # a provider may enforce a schema through a tool, whose system prompt it bills
_UNMEASURED_IMAGE_TOKENS = 50_000  # gpt-4o-mini bills up to 48,169
_IMAGE_TOKEN_MARGIN = 2
_UNLIMITED_OUTPUT_TOKENS = 40_000  # a request has no limit only after a lower one exceeded the server's context


class _RequestSize(NamedTuple):
    """Upper bounds on a request's text and output tokens, and the pixel count of each of its images."""

    text_tokens: int
    output_tokens: int
    image_pixels: list[int]


class MeteredTransport:
    """Wraps a transport, and charges each attempt to the current `CostMeter`.

    Args:
        transport: Sends the requests that are not batched.
        settings: The model's settings, with its prices and `batch`.
        name: The server's name in messages.
    """

    def __init__(self, transport: Transport, settings: ModelSettings, name: str) -> None:
        self.is_reasoning_model = transport.is_reasoning_model
        self._transport = transport
        self._settings = settings
        self._name = name
        self._batch_queue = BatchQueue(settings, name, transport.api_keys) if settings.batch else None
        # The maximums over the responses so far. No provider reports an image's tokens before it is sent.
        self._max_image_tokens = 0.0
        self._max_image_pixels = 0

    def send(self, body: JsonObject, timeout: float) -> ChatResponse:
        """Make one attempt, as `Transport.send` does, and set the response's `cost`.

        Raises:
            CostLimitError: The request's worst case does not fit the limit.
            ModelError: There is a limit and the model has no known price, or a dry run is in progress.
        """
        if get_dry_run():
            raise ModelError(f"a dry run can't simulate {self._name}, whose LM was built before it; pass `config`")
        meter = get_cost_meter()
        if meter.remaining_dollars is None:
            return self._send_and_record(body, timeout, meter, worst_case_dollars=0.0)
        size = _measure_request(body)
        image_tokens = sum(map(self._bound_image_tokens, size.image_pixels))
        worst_case_dollars = self._compute_price(size.text_tokens + image_tokens, size.output_tokens)
        if worst_case_dollars is None:
            raise ModelError(f"the cost limit can't be enforced, since {self._name} has no known price: {PRICE_ADVICE}")
        min_dollars = worst_case_dollars
        if size.image_pixels and not self._max_image_pixels:
            typical_tokens = math.ceil(_IMAGE_TOKEN_MARGIN * sum(size.image_pixels) / PIXELS_PER_TOKEN)
            min_dollars = self._compute_price(size.text_tokens + typical_tokens, size.output_tokens) or 0.0
        with meter.reserve(worst_case_dollars, min_dollars):
            response = self._send_and_record(body, timeout, meter, min_dollars)
            if size.image_pixels and response.usage and response.usage.prompt_tokens:
                tokens_per_image = response.usage.prompt_tokens / len(size.image_pixels)
                self._max_image_tokens = max(self._max_image_tokens, tokens_per_image)
                self._max_image_pixels = max(self._max_image_pixels, *size.image_pixels)
        return response

    def _send_and_record(
        self, body: JsonObject, timeout: float, meter: CostMeter, worst_case_dollars: float
    ) -> ChatResponse:
        batch_queue = self._batch_queue if is_batching_allowed() else None
        unconfirmed_usage = CostTotals(requests=1, dollars=worst_case_dollars, unconfirmed_dollars=worst_case_dollars)
        try:
            response = batch_queue.send(body) if batch_queue else self._transport.send(body, timeout)
        except TransportError as error:
            # A provider bills a request whose response timed out or was lost, but not one that it rejected.
            may_be_billed = error.status is None and not str(error).startswith("ClientConnector")
            meter.record(unconfirmed_usage if may_be_billed else CostTotals(requests=1))
            raise
        usage = response.usage
        if not usage or not usage.prompt_tokens + usage.completion_tokens:
            meter.record(unconfirmed_usage if worst_case_dollars else CostTotals(requests=1, unpriced_requests=1))
            return response
        if batch_queue or has_declared_price(self._settings) or not response.cost:
            response.cost = self._compute_price(usage.prompt_tokens, usage.completion_tokens) or response.cost or None
        is_unpriced = response.cost is None and self._compute_price(1, 1) is None
        meter.record(CostTotals(requests=1, unpriced_requests=int(is_unpriced), dollars=response.cost or 0.0))
        return response

    def _compute_price(self, input_tokens: int, output_tokens: int) -> float | None:
        price = compute_price(self._settings, input_tokens, output_tokens)
        return price * BATCH_PRICE_FACTOR if price and self._batch_queue and is_batching_allowed() else price

    def _bound_image_tokens(self, pixel_count: int) -> int:
        if not self._max_image_pixels:
            return _UNMEASURED_IMAGE_TOKENS
        return math.ceil(_IMAGE_TOKEN_MARGIN * self._max_image_tokens * max(1, pixel_count / self._max_image_pixels))


def _measure_request(body: JsonObject) -> _RequestSize:
    """Bound a request's tokens. A token of text has at least one byte."""
    text_tokens = _TEMPLATE_TOKENS
    if "response_format" in body:
        text_tokens += _TOOL_PROMPT_TOKENS + len(orjson.dumps(body["response_format"]))
    image_pixels = []
    for message in body["messages"]:
        content = message["content"]
        parts: list[JsonObject] = [{"text": content}] if isinstance(content, str) else content
        for part in parts:
            if "image_url" in part:
                encoded_image = part["image_url"]["url"].partition(",")[2]
                image_pixels.append(math.prod(read_image_size(base64.b64decode(encoded_image))))
            else:
                text_tokens += len(orjson.dumps(part))  # its JSON syntax covers the role markers
    token_limit = body.get("max_completion_tokens") or body.get("max_tokens") or _UNLIMITED_OUTPUT_TOKENS
    return _RequestSize(text_tokens, token_limit * body.get("n", 1), image_pixels)
