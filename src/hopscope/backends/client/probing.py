"""Detect a server's capabilities with short probe requests. What the config declares is not probed."""

import logging
from dataclasses import replace
from typing import Literal, NamedTuple

from hopscope.backends.client.chat_client import ChatClient
from hopscope.backends.client.connection import RejectedRequestError
from hopscope.backends.client.requests import ConstraintKind, ServerCapabilities
from hopscope.backends.client.responses import ChatResponse
from hopscope.backends.generation import MAX_TOP_LOGPROBS, GenerationRequest
from hopscope.errors import ModelError, RequestError, ServerDownError

logger = logging.getLogger(__name__)

_NATIVE_CONSTRAINTS: dict[str, ConstraintKind] = {"vllm": "regex", "llama-server": "grammar"}
_PROBE_REQUEST = GenerationRequest((("user", ("Say hello.",)),), max_tokens=16)
_PREFILL_PROBE_REQUEST = replace(_PROBE_REQUEST, turns=(*_PROBE_REQUEST.turns, ("assistant", ("Reply:",))))
_REASONING_PROBE_REQUEST = GenerationRequest((("user", ("What color is snow? Answer with one word.",)),))
_REASONING_PROBE_TOKENS = 4096
_MAX_PROBE_ATTEMPTS = 4
_MIN_NEGATIVE_RESPONSES = 2
_UNGUESSABLE_TEXT = "zq7"
_PARSER_ADVICE = "start the server with a reasoning parser, such as vLLM's --reasoning-parser"
# Reasoning models reject a temperature, and OpenAI's also `max_tokens`. Ollama would ignore the other limit field.
_BASIC_CAPABILITY_VARIANTS = (
    ServerCapabilities(),
    ServerCapabilities(temperature=False),
    ServerCapabilities(limit_field="max_completion_tokens"),
    ServerCapabilities(limit_field="max_completion_tokens", temperature=False),
)


class HealthCheck(NamedTuple):
    """A server's response to an unconstrained request, and the basic capabilities with which it accepted it."""

    response: ChatResponse
    capabilities: ServerCapabilities


def check_health(client: ChatClient, known: ServerCapabilities | None) -> HealthCheck:
    """Find the simplest request that a server accepts.

    Args:
        client: The server's client.
        known: The result of an earlier probe, whose variant is tried first.

    Returns:
        The response, which names the served model, and the accepted variant.

    Raises:
        ModelError: The server rejects every variant.
    """
    variants = list(_BASIC_CAPABILITY_VARIANTS)
    if known:
        variants.insert(0, ServerCapabilities(temperature=known.temperature, limit_field=known.limit_field))
    rejections = []
    for capabilities in dict.fromkeys(variants):
        try:
            return HealthCheck(client.complete(_PROBE_REQUEST, capabilities).response, capabilities)
        except RejectedRequestError as error:
            rejections.append(str(error))
    raise ModelError("; and with other request fields, ".join(dict.fromkeys([rejections[0], rejections[-1]])))


def probe_capabilities(client: ChatClient, health_check: HealthCheck) -> ServerCapabilities:
    """Detect how a server handles reasoning, constraints and log-probabilities.

    Args:
        client: The server's client.
        health_check: The result of `check_health`.

    Returns:
        The capabilities, without `sampling_fields`.

    Raises:
        ModelError: A constraint would, or might, apply to the model's reasoning in place of its answer.
        ServerDownError: A probe got no conclusive response.
    """
    capabilities = _probe_constraint(client, health_check)
    if client.settings.backend in _NATIVE_CONSTRAINTS:
        with_neutral_sampling = replace(capabilities, neutral_sampling=True)
        if _is_accepted(client, _PROBE_REQUEST, with_neutral_sampling):
            capabilities = with_neutral_sampling
        if capabilities.constraint != "json_schema" and not _is_accepted(client, _PREFILL_PROBE_REQUEST, capabilities):
            logger.warning("%s rejects a prefill, so prefills are quoted in the prompt", client.name)
            capabilities = replace(capabilities, continues_prefill=False)
    if client.settings.logprobs is not None:
        return replace(capabilities, logprobs=client.settings.logprobs)
    with_logprobs = replace(capabilities, logprobs=True)
    request = replace(_PROBE_REQUEST, top_logprobs=MAX_TOP_LOGPROBS)
    return with_logprobs if _takes_effect(client, request, with_logprobs, "logprobs") else capabilities


def accepts_sampling_field(client: ChatClient, capabilities: ServerCapabilities, field: str) -> bool:
    """Return whether the server accepts a request with `field`, which is `seed`, `top_p` or `top_k`."""
    request = replace(_PROBE_REQUEST, temperature=1.0, seed=1, top_p=0.9, top_k=40)
    return _is_accepted(client, request, replace(capabilities, sampling_fields=frozenset([field])))


def _probe_constraint(client: ChatClient, health_check: HealthCheck) -> ServerCapabilities:
    declared = client.settings.constraint
    basic = health_check.capabilities
    if declared == "json_schema":  # JSON from the first token on is never the start of reasoning
        return replace(basic, constraint=declared)

    # Without a reasoning parser, a server applies a constraint from the first token, which is then reasoning.
    response = _get_complete_response(client, health_check)
    if response.starts_in_reasoning or (response.has_inline_reasoning and client.is_reasoning_requested):
        if declared in ("regex", "grammar"):
            raise ModelError(
                f"{client.name} returns its reasoning as content, so constraint = {declared!r} would constrain the "
                f"reasoning; {_PARSER_ADVICE}, or remove the setting"
            )
        logger.warning(
            "%s returns its reasoning as content, so it gets no constraints; %s", client.name, _PARSER_ADVICE
        )
        return replace(basic, starts_in_reasoning=response.starts_in_reasoning)
    if declared != "auto":
        return replace(basic, constraint=None if declared == "none" else declared)

    candidates: list[ConstraintKind] = ["json_schema"]
    # A native constraint comes with prefills, which would leave a reasoning model no place to reason.
    if client.settings.backend in _NATIVE_CONSTRAINTS and not client.is_reasoning_model:
        candidates.insert(0, _NATIVE_CONSTRAINTS[client.settings.backend])
    request = replace(_PROBE_REQUEST, regex=f" ?{_UNGUESSABLE_TEXT}")
    for constraint in candidates:
        if _takes_effect(client, request, replace(basic, constraint=constraint), "constraint"):
            return replace(basic, constraint=constraint)
    logger.warning("%s ignores constraints, so a response that does not match its type is an error", client.name)
    return basic


def _get_complete_response(client: ChatClient, health_check: HealthCheck) -> ChatResponse:
    """Return an unconstrained response that is long enough to show the end of a reasoning block, if it has one."""
    response = health_check.response
    if _may_be_unclosed_reasoning(response):
        response = client.send_within_context(
            _REASONING_PROBE_REQUEST, health_check.capabilities, _REASONING_PROBE_TOKENS
        )
    is_declared = client.settings.constraint != "auto" or client.settings.reasoning_effort == "none"
    if _may_be_unclosed_reasoning(response) and not is_declared:
        raise ModelError(
            f"{client.name} did not finish a one-word answer within its token limit, so its responses may start with "
            f"reasoning; {_PARSER_ADVICE}, or set reasoning_effort = 'none' if the model does not reason"
        )
    return response


def _may_be_unclosed_reasoning(response: ChatResponse) -> bool:
    return response.is_truncated and not response.has_reasoning


def _is_accepted(client: ChatClient, request: GenerationRequest, capabilities: ServerCapabilities) -> bool:
    try:
        client.complete(request, capabilities)
    except RejectedRequestError:
        return False
    except RequestError as error:
        raise ServerDownError(f"a capability probe failed, so the server's capabilities are unknown: {error}") from None
    return True


def _takes_effect(
    client: ChatClient,
    request: GenerationRequest,
    capabilities: ServerCapabilities,
    setting: Literal["constraint", "logprobs"],
) -> bool:
    """Return whether the server honors the capability that `setting` declares.

    Only a rejection, or repeated answers without the capability, show that it is missing. A blank or refused response
    and a server error show nothing, so the probe is sent again, and finally raises `ServerDownError`.
    """
    negative_count = 0
    reason = None
    for _ in range(_MAX_PROBE_ATTEMPTS):
        try:
            completion = client.complete(request, capabilities).completion
        except RejectedRequestError:
            return False
        except RequestError as error:  # the connection has already retried it
            reason = str(error)
            break
        has_logprobs = any(token.alternatives for token in completion.tokens)
        if not completion.error and (setting == "constraint" or has_logprobs):
            return True
        if completion.text.strip() and (setting == "constraint" or not completion.error):
            negative_count += 1
        reason = completion.error or reason
        if negative_count == _MIN_NEGATIVE_RESPONSES:
            return False
    raise ServerDownError(
        f"{client.name} gave no usable response to the probe for {setting} ({reason}); "
        f"try again, or declare {setting} in the config"
    )
