"""Parse a server's chat completion response, separate its reasoning, and validate the answer against the constraint."""

import re
from dataclasses import replace
from typing import Any, Self

from pydantic import BaseModel, Field

from hopscope.backends.automaton import compile_regex
from hopscope.backends.client.answer_tokens import ChoiceLogprobs, find_answer_tokens
from hopscope.backends.client.json_mode import unwrap_json_answer
from hopscope.backends.client.requests import ServerCapabilities, is_json_request
from hopscope.backends.generation import Completion, GenerationRequest
from hopscope.redaction import redact_api_keys, redact_secrets
from hopscope.tasks.responses import strip_reasoning

# The delimiters of a reasoning block, such as `<think>`, `[THINK]` and Kimi's triangles.
_OPENING_TAG = re.compile(r"\s*[<\[\u25c1]\w+[>\]\u25b7]")
_CLOSING_TAG = re.compile(r"[<\[\u25c1]/\w+[>\]\u25b7]$")


class ResponseMessage(BaseModel):
    """The assistant's message."""

    content: str | None = None
    refusal: str | None = None
    reasoning: Any = None  # vLLM's and Ollama's field
    reasoning_content: Any = None  # SGLang's, llama-server's and LiteLLM's field


class ResponseChoice(BaseModel):
    """One candidate of a response."""

    message: ResponseMessage
    finish_reason: str | None = None
    logprobs: ChoiceLogprobs | None = None


class CompletionTokenDetails(BaseModel):
    """The breakdown of the generated tokens."""

    reasoning_tokens: int | None = None


class TokenUsage(BaseModel):
    """The token counts of a request."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    completion_tokens_details: CompletionTokenDetails | None = None


class ChatResponse(BaseModel):
    """A chat completion response. `cost` is LiteLLM's price in dollars."""

    model: str | None = None
    choices: list[ResponseChoice] = Field(min_length=1)
    usage: TokenUsage | None = None
    cost: float | None = None

    def redact_keys(self, api_keys: tuple[str, ...]) -> Self:
        """Remove `api_keys` from the model's name and the message, in place. The changed text then has no tokens."""
        if api_keys:
            self.model = self.model and redact_api_keys(self.model, api_keys)
            message = self.choices[0].message
            for name, value in message:
                if isinstance(value, str):
                    setattr(message, name, redact_api_keys(value, api_keys))
        return self

    @property
    def content(self) -> str:
        """The message's text, with any inline reasoning."""
        return self.choices[0].message.content or ""

    @property
    def is_truncated(self) -> bool:
        """Whether generation stopped at the token limit."""
        return self.choices[0].finish_reason == "length"

    @property
    def has_inline_reasoning(self) -> bool:
        """Whether the content has a reasoning tag, which shows that the server has no reasoning parser."""
        return strip_reasoning(self.content).strip() != self.content.strip()

    @property
    def starts_in_reasoning(self) -> bool:
        """Whether the content closes a reasoning block that it did not open, because the chat template did."""
        return self.has_inline_reasoning and not _OPENING_TAG.match(self.content)

    @property
    def has_reasoning(self) -> bool:
        """Whether the model reasoned. Where a provider hides that, it shows as a truncated response with no text."""
        message = self.choices[0].message
        details = self.usage and self.usage.completion_tokens_details
        if message.reasoning or message.reasoning_content or (details and details.reasoning_tokens):
            return True
        return self.has_inline_reasoning or (self.is_truncated and not self.content)


def parse_response(
    response: ChatResponse, request: GenerationRequest, capabilities: ServerCapabilities, token_limit: int
) -> Completion:
    """Convert a response to a completion.

    Args:
        response: The server's response.
        request: The request that it answers.
        capabilities: The capabilities with which the request was sent.
        token_limit: The limit that was set for the answer, without any reasoning.

    Returns:
        The completion. One that is refused, blank, unfinished or outside the constraint has an `error`.
    """
    usage = response.usage or TokenUsage()
    is_json = is_json_request(request, capabilities)
    reasoning, content = _split_reasoning(response, capabilities)
    raw_text = content.removeprefix(request.prefill or "")  # llama-server returns the prefill with its continuation
    completion = Completion(
        text=raw_text,
        tokens=[],
        truncated=response.is_truncated,
        prompt_tokens=usage.prompt_tokens,
        completion_tokens=usage.completion_tokens,
        cost=response.cost,
        reasoning=redact_secrets(reasoning) if reasoning else None,
    )
    allows_truncation = request.allows_truncation and not is_json and usage.completion_tokens >= token_limit
    try:
        _validate_finish(response, capabilities, allows_truncation)
        if not raw_text.strip():
            raise ValueError("it is blank, or has only reasoning" if reasoning else "it is blank")
        text = unwrap_json_answer(raw_text, request) if is_json else raw_text
        if request.regex and not request.schema:
            text = _conform_to_regex(text, request.regex, response.is_truncated)
    except ValueError as error:
        return replace(completion, text=redact_secrets(raw_text), error=str(error))
    tokens = find_answer_tokens(response.choices[0].logprobs, text, is_json)
    return replace(completion, text=text, tokens=tokens, raw_text=content)


def _split_reasoning(response: ChatResponse, capabilities: ServerCapabilities) -> tuple[str, str]:
    """Return the reasoning without its tags, and the text after it."""
    content = response.content
    if response.has_inline_reasoning:
        answer = strip_reasoning(content)
        reasoning = content.rstrip().removesuffix(answer.strip()).strip()
        opening_tag = _OPENING_TAG.match(reasoning)
        return _CLOSING_TAG.sub("", reasoning[opening_tag.end() if opening_tag else 0 :]).strip(), answer
    if capabilities.starts_in_reasoning:  # the block was never closed
        return content.strip(), ""
    message = response.choices[0].message
    reasoning = message.reasoning or message.reasoning_content
    return reasoning.strip() if isinstance(reasoning, str) else "", content


def _validate_finish(response: ChatResponse, capabilities: ServerCapabilities, allows_truncation: bool) -> None:
    choice = response.choices[0]
    token_count = (response.usage or TokenUsage()).completion_tokens
    if choice.message.refusal:
        raise ValueError(f"the model refused: {redact_secrets(choice.message.refusal)[:300]}")
    if choice.finish_reason not in ("stop", "length", None):
        raise ValueError(f"the server ended it with finish_reason {choice.finish_reason}")
    if response.is_truncated and (response.has_reasoning or capabilities.starts_in_reasoning):
        raise ValueError(f"reasoning used all {token_count} tokens; raise max_tokens, or lower reasoning_effort")
    if response.is_truncated and not allows_truncation:
        raise ValueError(f"the server truncated it after {token_count} tokens; if it needs more, set max_tokens")


def _conform_to_regex(text: str, regex: str, is_truncated: bool) -> str:
    """Return the text as the local engine would have written it, or raise `ValueError` if it could not have."""
    automaton = compile_regex(regex)
    normalized = " " + text.strip()  # servers trim whitespace
    for spelling in (text, normalized, normalized.removesuffix(".")):  # an unconstrained response may add a period
        if automaton.match_longest_prefix(spelling) == (spelling, True):
            return spelling
    matched_prefix, is_valid_prefix = automaton.match_longest_prefix(normalized)
    if matched_prefix.endswith("\n"):  # constrained decoding would have stopped at this line break
        return matched_prefix
    if not (is_truncated and is_valid_prefix):
        raise ValueError("it does not match the field's type")
    if not matched_prefix:
        raise ValueError("it was truncated before it was complete")
    return matched_prefix
