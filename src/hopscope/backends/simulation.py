"""Answer a request of a dry run with a placeholder that matches its constraint, and estimate its tokens and price."""

import math
from functools import lru_cache

from hopscope.backends.automaton import compile_regex
from hopscope.backends.client.chat_client import REASONING_TOKENS, get_reasoning_token_limit
from hopscope.backends.client.requests import ServerCapabilities, compute_token_limit
from hopscope.backends.client.transports import create_transport
from hopscope.backends.disk_cache import compute_fingerprint
from hopscope.backends.dry_run import CHARACTERS_PER_TOKEN, PIXELS_PER_TOKEN, DryRun, ModelEstimate
from hopscope.backends.generation import Completion, CompletionToken, GenerationRequest
from hopscope.backends.prices import BATCH_PRICE_FACTOR, PRICE_ADVICE, compute_price
from hopscope.config import ModelSettings
from hopscope.data.image_loader import LazyImage

_EXPECTED_LIMIT_FRACTION = 0.25
_EXPECTED_REASONING_TOKENS = REASONING_TOKENS // 8
_PREFERRED_BYTES = b"xyzabcdefghijklmnopqrstuvw1234567890 ." + bytes(range(1, 256))
_JSON_SERVER = ServerCapabilities(constraint="json_schema")  # gets the highest token limits


def simulate_completion(dry_run: DryRun, settings: ModelSettings, request: GenerationRequest) -> Completion:
    """Record a call's estimated usage, and build its placeholder completion.

    Args:
        dry_run: Receives the usage and any assumptions.
        settings: The model that would have been called.
        request: The request.

    Returns:
        A completion that matches the request's regex, with the estimated tokens and price.
    """
    key = compute_fingerprint(settings.model_dump_json(), request.get_identity())
    text = _build_placeholder(request, key)
    character_count = sum(len(part) for _, parts in request.turns for part in parts if isinstance(part, str))
    input_tokens = math.ceil(character_count / CHARACTERS_PER_TOKEN)
    input_tokens += sum(_estimate_image_tokens(image, settings.image_size) for image in request.images)
    output_tokens = math.ceil(request.max_tokens * _EXPECTED_LIMIT_FRACTION)
    if request.options:
        output_tokens = math.ceil(len(text) / CHARACTERS_PER_TOKEN)
    max_output_tokens = compute_token_limit(request, _JSON_SERVER)
    effort = request.reasoning_effort or settings.reasoning_effort
    is_reasoning_model = _is_known_to_reason(settings.backend, settings.model)  # also configures LiteLLM
    if effort != "none" and (is_reasoning_model or effort):
        dry_run.add_assumption(f"{settings.model} reasons for {_EXPECTED_REASONING_TOKENS:,} tokens in each call.")
        output_tokens += _EXPECTED_REASONING_TOKENS
        max_output_tokens += get_reasoning_token_limit(effort)
    elif effort is None:
        dry_run.add_assumption(f"{settings.model} does not reason. If it does, set reasoning_effort.")
    max_output_tokens = settings.max_tokens or max_output_tokens
    output_tokens = min(output_tokens, max_output_tokens)

    usage = ModelEstimate(
        calls=1,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        dollars=_compute_discounted_price(settings, input_tokens, output_tokens),
        max_dollars=_compute_discounted_price(settings, input_tokens, max_output_tokens),
    )
    if usage["dollars"] is None:
        dry_run.add_assumption(f"{settings.model} has no known price: {PRICE_ADVICE}.")
    if settings.batch:
        dry_run.add_assumption(f"{settings.model} is billed at the batch API's half price.")
    dry_run.record_call(settings, key if request.is_deterministic else None, usage)
    tokens = [CompletionToken(text, 0.0, [(text, 0.0)])]
    return Completion(text, tokens, False, input_tokens, output_tokens, cost=usage["dollars"])


def _compute_discounted_price(settings: ModelSettings, input_tokens: int, output_tokens: int) -> float | None:
    price = compute_price(settings, input_tokens, output_tokens)
    return price * BATCH_PRICE_FACTOR if price and settings.batch else price


@lru_cache(maxsize=64)
def _is_known_to_reason(backend: str, model: str) -> bool:
    return backend == "litellm" and create_transport(ModelSettings(backend="litellm", model=model)).is_reasoning_model


def _estimate_image_tokens(image: LazyImage, max_edge: int | None) -> int:
    width, height = image.read_size()
    scale = min(1.0, max_edge / max(width, height)) if max_edge else 1.0
    return math.ceil(width * height * scale**2 / PIXELS_PER_TOKEN)


def _build_placeholder(request: GenerationRequest, key: str) -> str:
    """Build a valid completion. It depends on `key` where it can, so that the prompts that contain it differ too."""
    word = "".join(chr(ord("a") + int(digit, 16)) for digit in key[:8])
    if request.regex is None:
        return word
    automaton = compile_regex(request.regex)
    option = request.options[int(key[:8], 16) % len(request.options)] if request.options else word
    for text in (f" {option}", option, f" {option}.", f" {option}\n"):
        if automaton.is_accepting[automaton.advance(automaton.start_state, text.encode())]:
            return text
    distances = automaton.distance_to_accept
    state = automaton.start_state
    shortest_match = bytearray()
    while not automaton.is_accepting[state]:
        targets = automaton.transitions[state]
        byte = next(byte for byte in _PREFERRED_BYTES if distances[targets[byte]] < distances[state])
        shortest_match.append(byte)
        state = targets[byte]
    return shortest_match.decode()
