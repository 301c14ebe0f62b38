"""Build the body of an OpenAI-style chat completion request, with the strongest constraint that the server supports."""

from dataclasses import dataclass
from typing import Any, Literal

from hopscope.backends.client.gbnf import convert_regex_to_gbnf
from hopscope.backends.client.image_encoding import ImageResolution, build_data_url
from hopscope.backends.client.json_mode import JsonObject, build_response_format, format_json_instruction
from hopscope.backends.generation import ChatTurn, GenerationRequest
from hopscope.config import ModelSettings
from hopscope.data.image_loader import LazyImage

ConstraintKind = Literal["regex", "grammar", "json_schema"]
# vLLM fills an omitted field from the checkpoint's generation_config.json, and llama-server from its own defaults.
_NEUTRAL_FIELDS = {"top_p": 1.0, "min_p": 0.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
NEUTRAL_SAMPLING_FIELDS = {
    "vllm": _NEUTRAL_FIELDS | {"top_k": -1, "repetition_penalty": 1.0},
    "llama-server": _NEUTRAL_FIELDS | {"top_k": 0, "repeat_penalty": 1.0},
}


@dataclass(frozen=True)
class ServerCapabilities:
    """What a server was observed to support.

    Attributes:
        constraint: How it constrains a completion.
        logprobs: Whether it reports log-probabilities.
        temperature: Whether it accepts a temperature.
        limit_field: The name of its token limit.
        sampling_fields: Those of `seed`, `top_p` and `top_k` that it accepts.
        starts_in_reasoning: Whether its chat template opens a reasoning block that the server does not parse, so that
            a response is reasoning until a closing tag.
        continues_prefill: Whether it accepts a final assistant message. If not, a prefill is quoted in the prompt.
        neutral_sampling: Whether it accepts the fields that switch off its own sampling defaults.
    """

    constraint: ConstraintKind | None = None
    logprobs: bool = False
    temperature: bool = True
    limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    sampling_fields: frozenset[str] = frozenset()
    starts_in_reasoning: bool = False
    continues_prefill: bool = True
    neutral_sampling: bool = False


def build_request_body(
    request: GenerationRequest,
    settings: ModelSettings,
    capabilities: ServerCapabilities,
    token_limit: int | None,
    resolution: ImageResolution,
) -> JsonObject:
    """Translate a request for a server.

    Args:
        request: The request.
        settings: The model's settings. Their `extra_body` overrides any other field.
        capabilities: The fields that the server supports.
        token_limit: The limit on generated tokens, or None for the server's own.
        resolution: How images are scaled.

    Returns:
        The JSON body.
    """
    turns = adapt_turns(request, capabilities)
    messages = [{"role": role, "content": _build_content(parts, resolution)} for role, parts in turns]
    body: JsonObject = {"model": settings.model, "messages": messages}
    processor_edge = resolution.select_processor_edge(request.images)
    if processor_edge:
        body["mm_processor_kwargs"] = {"size": {"longest_edge": processor_edge}}
    if capabilities.neutral_sampling:
        body |= NEUTRAL_SAMPLING_FIELDS[settings.backend]
    if token_limit:
        body[capabilities.limit_field] = token_limit
    if capabilities.temperature:
        body["temperature"] = request.temperature
    for name, value in get_sampling_fields(request).items():
        if name in capabilities.sampling_fields:
            body[name] = value
    if capabilities.logprobs:
        body |= {"logprobs": True, "top_logprobs": max(1, request.top_logprobs)}
    body |= _build_reasoning_fields(settings)
    if turns[-1][0] == "assistant" and settings.backend == "vllm" and capabilities.constraint != "json_schema":
        body |= {"continue_final_message": True, "add_generation_prompt": False}
    if request.regex and capabilities.constraint == "regex":
        body["structured_outputs"] = {"regex": request.regex}
    elif request.regex and capabilities.constraint == "grammar":
        body["grammar"] = convert_regex_to_gbnf(request.regex)
    elif is_json_request(request, capabilities):
        body["response_format"] = build_response_format(request)
    return body | (settings.extra_body or {})


def adapt_turns(request: GenerationRequest, capabilities: ServerCapabilities) -> tuple[ChatTurn, ...]:
    """Return the turns that a server is sent, which are also those that a run records.

    Args:
        request: The request.
        capabilities: The fields that the server supports.

    Returns:
        The request's turns. The last user turn quotes a prefill that the server can't continue, and asks for JSON if
        the constraint is a JSON schema.
    """
    is_json = is_json_request(request, capabilities)
    instruction = format_json_instruction(request) if is_json else ""
    turns = request.turns
    if request.prefill is not None and (is_json or not capabilities.continues_prefill):
        instruction = f"Your reply so far is:\n{request.prefill}\nGive only what comes next. {instruction}".strip()
        turns = turns[:-1]
    if not instruction:
        return turns
    role, parts = turns[-1]
    # Servers differ in how they join adjacent text parts, so the line break is explicit.
    if parts and isinstance(parts[-1], str):
        return (*turns[:-1], (role, (*parts[:-1], f"{parts[-1]}\n{instruction}")))
    return (*turns[:-1], (role, (*parts, instruction)))


def get_sampling_fields(request: GenerationRequest) -> dict[str, float]:
    """Return those of `seed`, `top_p` and `top_k` that affect the request's completion. A greedy one has none."""
    fields: dict[str, float] = {}
    if not request.temperature:
        return fields
    if request.seed is not None:
        fields["seed"] = request.seed % 2**31
    if request.top_p < 1:
        fields["top_p"] = request.top_p
    if request.top_k:
        fields["top_k"] = request.top_k
    return fields


def is_json_request(request: GenerationRequest, capabilities: ServerCapabilities) -> bool:
    """Return whether the request's constraint is sent as a JSON schema."""
    return bool(request.regex) and capabilities.constraint == "json_schema"


def compute_token_limit(request: GenerationRequest, capabilities: ServerCapabilities) -> int:
    """Return the answer's token limit, with a margin if a truncated completion is unusable, as JSON always is."""
    if request.allows_truncation and not is_json_request(request, capabilities):
        return request.max_tokens
    return 4 * request.max_tokens + 64


def _build_reasoning_fields(settings: ModelSettings) -> JsonObject:
    """Translate `reasoning_effort`. If it is unset, the chat template's default applies, as on the local engine."""
    effort = settings.reasoning_effort
    if effort is None:
        return {}
    if settings.backend not in ("vllm", "llama-server"):
        return {"reasoning_effort": effort}
    if effort == "none":
        return {"chat_template_kwargs": {"enable_thinking": False}}
    return {"chat_template_kwargs": {"enable_thinking": True}, "reasoning_effort": effort}


def _build_content(parts: tuple[str | LazyImage, ...], resolution: ImageResolution) -> Any:
    if all(isinstance(part, str) for part in parts):
        return "".join(map(str, parts))
    content: list[JsonObject] = []
    for part in parts:
        if isinstance(part, str):
            content.append({"type": "text", "text": part})
        else:
            content.append({"type": "image_url", "image_url": {"url": build_data_url(part, resolution)}})
    return content
