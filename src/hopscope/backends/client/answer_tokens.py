"""Find the tokens of the answer among the log-probabilities that a server reports.

The reported tokens need not add up to the response's `content`: they may include reasoning, a code fence and an end
token.
"""

import json
import re
from itertools import accumulate

from pydantic import BaseModel

from hopscope.backends.client.json_mode import ANSWER_KEY
from hopscope.backends.generation import CompletionToken

_NULL_LOGPROB = -9999.0  # OpenAI's value for an impossible token, for which llama-server writes null


class TokenAlternative(BaseModel):
    """A token with its log-probability. `bytes` is exact even if the token is only part of a character."""

    token: str
    logprob: float | None
    bytes: list[int] | None = None


class ReportedToken(TokenAlternative):
    """A generated token with the most probable alternatives at its position."""

    top_logprobs: list[TokenAlternative] | None = None


class ChoiceLogprobs(BaseModel):
    """The `logprobs` object of a chat completion's choice."""

    content: list[ReportedToken] | None = None


def find_answer_tokens(logprobs: ChoiceLogprobs | None, answer: str, is_json: bool) -> list[CompletionToken]:
    """Select the reported tokens that overlap the answer.

    Args:
        logprobs: The log-probabilities of the whole response, if the server gave any.
        answer: The answer's text.
        is_json: Whether the response wraps the answer in a JSON object.

    Returns:
        The tokens in order, or an empty list if the answer is not found.
    """
    reported_tokens = (logprobs and logprobs.content) or []
    pieces = [_get_token_bytes(token) for token in reported_tokens]
    offsets = list(accumulate(map(len, pieces), initial=0))
    content = b"".join(pieces)
    if is_json:
        span = _find_json_span(content, answer.strip())
    else:
        span = _find_text_span(content, answer.strip(), set(offsets))
    if span is None:
        return []
    answer_start, answer_end = span
    tokens = []
    for token, piece, offset in zip(reported_tokens, pieces, offsets[:-1], strict=True):
        if offset < answer_end and offset + len(piece) > answer_start:
            prefix = content[offset:answer_start].strip()  # such as a quote inside the answer's first token
            alternatives = [
                (_decode_after_prefix(alternative, prefix), _get_logprob(alternative))
                for alternative in token.top_logprobs or ()
                if _get_token_bytes(alternative).lstrip().startswith(prefix)
            ]
            tokens.append(CompletionToken(_decode_after_prefix(token, prefix), _get_logprob(token), alternatives))
    return tokens


def _find_json_span(content: bytes, answer: str) -> tuple[int, int] | None:
    """Find the last JSON value that is the answer. Reasoning may contain it too, but comes earlier."""
    spellings = (json.dumps(answer, ensure_ascii=ensure_ascii)[1:-1] for ensure_ascii in (False, True))
    alternation = "|".join(map(re.escape, spellings))
    matches = list(re.finditer(rf'"{ANSWER_KEY}"\s*:\s*"\s*({alternation})'.encode(errors="replace"), content))
    return matches[-1].span(1) if matches else None


def _find_text_span(content: bytes, answer: str, token_offsets: set[int]) -> tuple[int, int] | None:
    """Find the last occurrence of the answer that starts a token or a word."""
    encoded_answer = answer.encode(errors="replace")
    start = content.rfind(encoded_answer)
    while start >= 0:
        end = start + len(encoded_answer)
        if start in token_offsets or content[start - 1 : start].isspace():
            return start, end
        start = content.rfind(encoded_answer, 0, end - 1)
    return None


def _get_token_bytes(token: TokenAlternative) -> bytes:
    return bytes(value % 256 for value in token.bytes) if token.bytes else token.token.encode(errors="replace")


def _decode_after_prefix(token: TokenAlternative, prefix: bytes) -> str:
    piece = _get_token_bytes(token)
    return (piece.lstrip().removeprefix(prefix) if prefix else piece).decode(errors="replace")


def _get_logprob(token: TokenAlternative) -> float:
    return _NULL_LOGPROB if token.logprob is None else token.logprob
