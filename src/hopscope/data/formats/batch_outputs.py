"""Flatten the output records of the batch APIs of OpenAI (and vLLM), Anthropic and Gemini to ids and predictions."""

from collections.abc import Iterator
from typing import Any

from hopscope.data.cells import parse_id
from hopscope.data.formats.chat_messages import extract_response_text, parse_turns


def is_batch_output(record: dict[str, Any]) -> bool:
    """Return whether `record` is a line of a batch's output or error file."""
    if isinstance(record.get("request"), dict) and "contents" in record["request"]:  # Gemini on Vertex AI
        return bool(record.keys() & {"response", "status"})
    if not record.keys() & {"custom_id", "key"}:
        return False
    return any(isinstance(record.get(key), dict) for key in ("response", "result", "error", "status"))


def flatten_batch_output(record: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Extract the request's id and the response's text.

    Args:
        record: OpenAI's `{custom_id, response: {body}}`, Anthropic's `{custom_id, result: {message}}`, or Gemini's
            `{key, response}`. Vertex AI repeats the `request`, which may have no key.

    Yields:
        One record with `prediction`, which is None for a failed, expired or blocked request; `id`, if the request has
        one; and `question`, if the request is repeated.
    """
    response = record.get("response") or record.get("result")
    if isinstance(response, dict) and "body" in response:
        response = response["body"] if parse_id(response.get("status_code", 200)) == "200" else None
    flattened = {"prediction": extract_response_text(response)}
    request_id = record.get("custom_id", record.get("key"))  # OpenAI's `id` is assigned by the server
    if request_id is not None:
        flattened["id"] = request_id
    elif isinstance(record.get("request"), dict):
        messages = [{"role": "user", **message} for message in record["request"]["contents"]]
        flattened["question"] = parse_turns(messages)[-1].question
    yield flattened
