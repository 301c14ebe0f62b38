"""Flatten chat transcripts to question records: LLaVA's and ShareGPT's `conversations`, and chat APIs' `messages`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from hopscope.data.cells import is_blank, normalize_column_name, parse_list, parse_text
from hopscope.data.column_names import ROLE_COLUMN_NAMES, is_gold_column, is_prediction_column

_TRANSCRIPT_COLUMNS = ("conversations", "conversation", "messages", "contents", "prompt", "input")
_USER_ROLES = ("user", "human")
_SYSTEM_ROLES = ("system", "developer")
_ASSISTANT_ROLES = ("assistant", "gpt", "model")
_TEXT_PART_TYPES = (None, "text", "input_text", "output_text", "refusal")
_IMAGE_PART_TYPES = ("image", "image_url", "input_image")
_GEMINI_MEDIA_KEYS = ("inlineData", "inline_data", "fileData", "file_data")
_IMAGE_TAG = re.compile(r"<img>([^<>]+)</img>")  # Qwen-VL's fine-tuning format


@dataclass
class ChatTurn:
    """A user message and the assistant's reply. `question` has an `<image>` placeholder for each image part."""

    question: str
    images: list[Any] = field(default_factory=list)
    reply: str | None = None


def find_transcript_column(record: dict[str, Any]) -> str | None:
    """Return the column of `record` that holds a list of chat messages, or None."""
    for column, cell in record.items():
        if normalize_column_name(column) in _TRANSCRIPT_COLUMNS:
            messages = parse_list(cell)
            if messages and isinstance(messages[0], dict) and messages[0].keys() & {"role", "from"}:
                return column
    return None


def flatten_conversation(record: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Replace a record's transcript by `question`, `answer` and `image` columns.

    Args:
        record: A record with a transcript. Its other columns take precedence.

    Yields:
        One record for each user message. If the record has a question, gold or prediction column of its own, only
        the last user message counts, and the reply to it is the `response` if the gold is elsewhere. System messages
        become the `hint`, and so do the earlier turns if only the last one counts.

    Raises:
        ValueError: If the transcript has no user message.
    """
    column = find_transcript_column(record)
    if column is None:
        yield record
        return
    other_columns = {name: cell for name, cell in record.items() if name != column}
    names = {normalize_column_name(name) for name in other_columns}
    has_question = "question" in names
    has_gold = any(name in ROLE_COLUMN_NAMES["answer"] or is_gold_column(name) for name in names)
    has_prediction = any(map(is_prediction_column, names))
    messages = parse_list(record[column])
    turns = parse_turns(messages)
    context_lines = [extract_response_text(message) for message in messages if _get_role(message) in _SYSTEM_ROLES]
    if has_question or has_gold or has_prediction:
        context_lines += map(_format_turn, turns[:-1])
        turns = turns[-1:]
    context = "\n".join(filter(None, context_lines))
    for turn in turns:
        flattened = dict(other_columns)
        if not has_question:
            flattened["question"] = turn.question
            if context and "hint" not in names:
                flattened["hint"] = context
        if turn.images:
            flattened["image"] = turn.images
        if turn.reply is not None and not (has_gold and has_prediction):
            flattened["response" if has_gold else "answer"] = turn.reply
        yield flattened


def parse_turns(messages: list[Any]) -> list[ChatTurn]:
    """Group chat messages into turns.

    Args:
        messages: Objects with `role` and `content` or `parts`, or with `from` and `value`. System and tool messages
            are skipped.

    Returns:
        The turns. Consecutive user messages are one turn, and a turn without images has those of the turn before.

    Raises:
        ValueError: If a message is not an object, or none is the user's.
    """
    turns: list[ChatTurn] = []
    for message in messages:
        if not isinstance(message, dict):
            raise ValueError(f"expected a chat message with a role and content, not a {type(message).__name__}")
        role = _get_role(message)
        if role in _ASSISTANT_ROLES and turns:
            turns[-1].reply = extract_response_text(message)
        elif role in _USER_ROLES:
            text, images = _parse_content(_get_content(message), allows_images=True)
            if turns and turns[-1].reply is None:
                turns[-1] = ChatTurn(f"{turns[-1].question}\n{text}", turns[-1].images + images)
            else:
                turns.append(ChatTurn(text, images or (turns[-1].images if turns else [])))
    if not turns:
        raise ValueError(f"its conversation has no message with the role {' or '.join(_USER_ROLES)}")
    return turns


def extract_response_text(response: Any) -> str | None:
    """Extract the text of a model's response.

    Args:
        response: A response object of OpenAI's Chat Completions, Completions or Responses API, Anthropic's Messages
            API, Gemini's API or Inspect; or one message.

    Returns:
        The text of the first candidate without its reasoning parts, or None if it has none.
    """
    if not isinstance(response, dict):
        return None
    for key in ("choices", "candidates"):
        if isinstance(response.get(key), list):
            return extract_response_text(next(iter(response[key]), None))
    if isinstance(response.get("output"), list):
        messages = [item for item in response["output"] if isinstance(item, dict) and item.get("type") == "message"]
        return extract_response_text(messages[-1]) if messages else None
    for key in ("message", "content"):
        if isinstance(response.get(key), dict):
            return extract_response_text(response[key])
    content = _get_content(response)
    if content is None:
        return None
    return _parse_content(content, allows_images=False)[0]


def _get_role(message: dict[str, Any]) -> str:
    return str(message.get("role") or message.get("from")).strip().lower()


def _format_turn(turn: ChatTurn) -> str:
    return f"User: {turn.question.replace('<image>', '').strip()}\nAssistant: {turn.reply}"


def _get_content(message: dict[str, Any]) -> Any:
    keys = ("content", "value", "parts", "text", "refusal")
    return next((message[key] for key in keys if message.get(key) is not None), None)


def _parse_content(content: Any, allows_images: bool) -> tuple[str, list[Any]]:
    """Return the text and the images of a string or a list of content parts."""
    texts = []
    images: list[Any] = []
    for part in content if isinstance(content, list) else [content]:
        if not isinstance(part, dict):
            part = {"text": "" if is_blank(part) else parse_text(part)}
        if _is_image_part(part):
            if allows_images:
                texts.append("<image>")
                images.extend(filter(None, [_get_image_source(part)]))
        elif part.get("type") in _TEXT_PART_TYPES and not part.get("thought"):
            text = str(part.get("text") or part.get("refusal") or "")
            if allows_images:
                images.extend(_IMAGE_TAG.findall(text))
                text = _IMAGE_TAG.sub("<image>", text)
            texts.append(text)
    # An API may split one response into several parts, even inside a word.
    return ("\n" if allows_images else "").join(texts), images


def _is_image_part(part: dict[str, Any]) -> bool:
    if part.get("type") is not None:
        return part["type"] in _IMAGE_PART_TYPES
    return any(part.get(key) for key in ("image", *_GEMINI_MEDIA_KEYS))


def _get_image_source(part: dict[str, Any]) -> Any:
    """Return a path, URL, base64 text or image object; or None if the image is in another column of the record."""
    keys = ("image_url", "image", "url", "path", "source", *_GEMINI_MEDIA_KEYS)
    source = next((part[key] for key in keys if part.get(key)), None)
    if isinstance(source, dict) and "bytes" not in source:
        source = next((source[key] for key in ("url", "data", "fileUri", "file_uri") if source.get(key)), None)
    return source.removeprefix("file://") if isinstance(source, str) else source
