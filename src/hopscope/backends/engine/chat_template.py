"""Render messages with a model's chat template, and adapt them to templates that would lose part of the input.

Probe renderings detect a template that drops the system role, moves images to the front of a turn, or takes only
string content. Running Jinja costs as much as the rest of a call's overhead, so each message layout is rendered once.
"""

import re
import uuid
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

Parts = tuple[str | None, ...]  # None is an image
Message = tuple[str, Parts]  # a role and its parts
_Layout = tuple[tuple[str, tuple[bool, ...]], ...]  # for each message, its role and whether each part is text
_ContentFormat = Literal["parts", "string"]

_MARKER = uuid.uuid4().hex
_ESCAPING_PROBE = 'A "b" & <c>\n\n\r\n\t d  \xe9\\ {e}.'  # reveals a template that alters the text it is given
_CONTROL_SEQUENCE = re.compile(r"<[^\s<>]+>|\[/?[A-Z_]+\]|/\w+")  # such as </think>, which a template may act on


class ReasoningTags(NamedTuple):
    """The delimiters of a reasoning block. `separator` stands between `end` and the answer."""

    start: str
    end: str
    separator: str = ""


THINK_TAGS = ReasoningTags("<think>", "</think>", "\n\n")
_KNOWN_REASONING_TAGS = (
    THINK_TAGS,
    ReasoningTags("[THINK]", "[/THINK]"),  # Magistral
    ReasoningTags("<seed:think>", "</seed:think>"),  # Seed-OSS
    ReasoningTags("◁think▷", "◁/think▷"),  # Kimi
    ReasoningTags("<|channel>thought", "<channel|>"),  # Gemma 4
)


class TemplateOptions(NamedTuple):
    """How a prompt is rendered.

    Attributes:
        enable_thinking: The template variable of that name, or None for the template's default. With False, a
            reasoning block that the template opens regardless is closed at once.
        suffix: Text to append after the generation prompt, with no escaping.
    """

    enable_thinking: bool | None = False
    suffix: str = ""


DEFAULT_TEMPLATE_OPTIONS = TemplateOptions()


class ChatTemplate:
    """The chat template of a processor or tokenizer. If it has none, messages are joined with line breaks.

    Args:
        processor: A transformers processor or tokenizer.
        accepts_images: Whether it is a multimodal processor.

    Attributes:
        reasoning_tags: The tags that occur in the template or else in the tokenizer's added tokens, if any.
        has_thinking_switch: Whether the template reads `enable_thinking`.
    """

    def __init__(self, processor: Any, accepts_images: bool) -> None:
        source = str(processor.chat_template)
        self.is_defined = bool(processor.chat_template)
        self.has_thinking_switch = "enable_thinking" in source
        self.reasoning_tags = _detect_reasoning_tags(source, processor) if self.is_defined else None
        self._processor = processor
        self._accepts_images = accepts_images
        self._control_sequences = re.compile("|".join(map(re.escape, {_MARKER, *_CONTROL_SEQUENCE.findall(source)})))
        self._get_literals = lru_cache(maxsize=256)(self._extract_literals)

    def render(self, messages: Sequence[Message], options: TemplateOptions = DEFAULT_TEMPLATE_OPTIONS) -> str:
        """Render a conversation as prompt text.

        Args:
            messages: If the last is the assistant's, it is a prefill, and the text ends inside it.
            options: The reasoning switch and suffix.

        Returns:
            The prompt, with one placeholder for each image.
        """
        tags = self.reasoning_tags
        if tags is None:
            return self._render_cached(messages, options.enable_thinking) + options.suffix
        role, parts = messages[-1]
        if role == "assistant" and len(messages) > 1 and None not in parts:
            # Some templates write the empty reasoning block only in the generation prompt, which a prefill replaces.
            prompt = self.render(messages[:-1], TemplateOptions(options.enable_thinking))
            if prompt.rstrip().endswith(tags.end):
                return prompt + _join_text(parts) + options.suffix
        text = self._render_cached(messages, options.enable_thinking)
        if options.enable_thinking is False and text.rstrip().endswith(tags.start):
            text += "\n" + tags.end + tags.separator
        return text + options.suffix

    def _render_cached(self, messages: Sequence[Message], enable_thinking: bool | None) -> str:
        texts = [part for _, parts in messages for part in parts if part is not None]
        if all(text and text == text.strip() and not self._control_sequences.search(text) for text in texts):
            layout = tuple((role, tuple(part is not None for part in parts)) for role, parts in messages)
            literals = self._get_literals(layout, enable_thinking)
            if literals:
                return _interleave(literals, texts)
        return self._render_uncached(messages, enable_thinking)

    def _extract_literals(self, layout: _Layout, enable_thinking: bool | None) -> list[str] | None:
        """Return the template's text around the text parts, if it writes each part once, in order and unchanged."""
        texts = [f"{index}{_ESCAPING_PROBE}" for index in range(sum(sum(flags) for _, flags in layout))]
        literals = self._render_uncached(_fill_layout(layout, [_MARKER] * len(texts)), enable_thinking).split(_MARKER)
        if len(literals) != len(texts) + 1:
            return None
        expected = self._render_uncached(_fill_layout(layout, texts), enable_thinking)
        return literals if _interleave(literals, texts) == expected else None

    def _render_uncached(self, messages: Sequence[Message], enable_thinking: bool | None) -> str:
        if not self.is_defined:
            return "\n".join(_join_text(parts) for _, parts in messages)
        conversation = [
            {"role": role, "content": self._format_content(role, parts)}
            for role, parts in self._merge_system_messages(messages)
        ]
        return self._apply_template(conversation, enable_thinking)

    def _apply_template(self, conversation: list[dict[str, Any]], enable_thinking: bool | None = None) -> str:
        has_prefill = conversation[-1]["role"] == "assistant"
        variables = {}
        if self.has_thinking_switch and enable_thinking is not None:
            variables["enable_thinking"] = enable_thinking
        return self._processor.apply_chat_template(
            conversation,
            tokenize=False,
            add_generation_prompt=not has_prefill,
            continue_final_message=has_prefill,
            **variables,
        )

    def _merge_system_messages(self, messages: Sequence[Message]) -> list[Message]:
        """Join consecutive system messages, and prepend them to the next user message unless the template keeps them.

        Templates accept at most a leading, text-only system message.
        """
        merged: list[Message] = []
        system_parts: Parts = ()
        for role, parts in messages:
            if role == "system":
                system_parts = _join_paragraphs(system_parts, parts)
                continue
            if system_parts and not merged and None not in system_parts and self._system_format:
                merged.append(("system", system_parts))
            elif system_parts and role == "user":
                parts = _join_paragraphs(system_parts, parts)
            elif system_parts:
                merged.append(("user", system_parts))
            merged.append((role, parts))
            system_parts = ()
        if system_parts:
            merged.append(("user", system_parts))
        return merged

    def _format_content(self, role: str, parts: Parts) -> Any:
        content_format = self._system_format if role == "system" else self._user_format
        if content_format == "string":
            return "".join(str(self._processor.image_token) if part is None else part for part in parts)
        has_image_after_text = None in parts[parts.count(None) :]
        if has_image_after_text and self._hoisted_image_placeholder:
            parts = ("".join(self._hoisted_image_placeholder if part is None else part for part in parts),)
        return _build_content(parts, "parts")

    @cached_property
    def _user_format(self) -> _ContentFormat:
        return "parts" if self._accepts_images and self._renders_marker([("user", (_MARKER,), "parts")]) else "string"

    @cached_property
    def _system_format(self) -> _ContentFormat | None:
        """The content format in which the template renders a system message, or None if it drops or rejects one."""
        formats: tuple[_ContentFormat, ...] = (self._user_format, "string")
        for content_format in formats:
            if self._renders_marker([("system", (_MARKER,), content_format), ("user", ("?",), self._user_format)]):
                return content_format
        return None

    @cached_property
    def _hoisted_image_placeholder(self) -> str | None:
        """The template's text for an image, if it moves images to the front of a turn, as LLaVA's does."""
        with_image = self._render_probe([("user", (_MARKER, None, _MARKER), "parts")]).split(_MARKER)
        without_image = self._render_probe([("user", (_MARKER, _MARKER), "parts")]).split(_MARKER)
        if with_image[1:2] != without_image[1:2]:
            return None
        if with_image[0].startswith(without_image[0]) and with_image[0] != without_image[0]:
            return with_image[0].removeprefix(without_image[0])
        return str(self._processor.image_token)

    def _render_probe(self, messages: Sequence[tuple[str, Parts, _ContentFormat]]) -> str:
        conversation = [{"role": role, "content": _build_content(parts, kind)} for role, parts, kind in messages]
        return self._apply_template(conversation)

    def _renders_marker(self, messages: Sequence[tuple[str, Parts, _ContentFormat]]) -> bool:
        try:
            text = self._render_probe(messages)
        except Exception:  # a template can raise any error for a role or content format that it rejects
            return False
        return _MARKER in text and repr(_MARKER) not in text  # quotes mean that it printed the list of parts


def _detect_reasoning_tags(source: str, processor: Any) -> ReasoningTags | None:
    for tags in _KNOWN_REASONING_TAGS:
        if tags.start in source or tags.end in source:
            return tags
    added_tokens = getattr(processor, "tokenizer", processor).get_added_vocab()
    return next((tags for tags in _KNOWN_REASONING_TAGS if tags.end in added_tokens), None)


def _build_content(parts: Parts, content_format: _ContentFormat) -> Any:
    if content_format == "string":
        return _join_text(parts)
    return [{"type": "image"} if part is None else {"type": "text", "text": part} for part in parts]


def _join_text(parts: Parts) -> str:
    return "".join(filter(None, parts))


def _join_paragraphs(first: Parts, second: Parts) -> Parts:
    """Concatenate parts with a blank line between the two, merging the text parts that become adjacent."""
    if not (first and second):
        return first or second
    boundary = _join_text((first[-1], "\n\n", second[0]))
    before = first if first[-1] is None else first[:-1]
    after = second if second[0] is None else second[1:]
    return (*before, boundary, *after)


def _fill_layout(layout: _Layout, texts: Sequence[str]) -> list[Message]:
    remaining = iter(texts)
    return [(role, tuple(next(remaining) if is_text else None for is_text in flags)) for role, flags in layout]


def _interleave(literals: Sequence[str], texts: Sequence[str]) -> str:
    return "".join(literal + text for literal, text in zip(literals, texts, strict=False)) + literals[-1]
