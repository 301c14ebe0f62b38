"""Format a DSPy signature, its demos and its inputs as chat messages.

By default, the content that calls share comes first, so that the prefix cache reuses it: the demos, the images, then
the text.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, get_args

import dspy
from dspy.lm15 import Message, Request, TextPart
from pydantic.fields import FieldInfo

from hopscope.backends.answer_format import TurnFormat, select_answer_format, select_demo_format
from hopscope.backends.base import LOGPROBS, PREFILL
from hopscope.backends.field_values import extract_images, format_value, get_image_identity, is_only_images
from hopscope.backends.generation import GenerationRequest, build_image_part
from hopscope.backends.image_placeholders import TextSegment, interleave_images
from hopscope.backends.prompt_options import DEFAULT_PROMPT_OPTIONS, PromptOptions
from hopscope.backends.schema_forms import get_declared_form, infer_output_form
from hopscope.core.text import strip_default_instruction
from hopscope.data.image_file import is_image_field, iter_images, to_lazy_image
from hopscope.signatures.choices import format_choices, get_choices
from hopscope.signatures.forms import FieldValues, Form, ShortAnswerForm

_SENTENCE = re.compile(r"[?\uff1f\u061f]|\S \S+ \S")  # a question mark, or three words
_QUESTION_FIELDS = frozenset({"question", "hint", "choices"})
ToolResult = tuple[str, Any]  # a tool's name and return value


class PromptFormatter:
    """Builds the prompts of one signature.

    Attributes:
        inputs: The input fields by name.
        outputs: The output fields by name.
        forms: The declared or inferred form of each output. `resolve_forms` adapts them to a call's inputs.
        required_capabilities: What an engine must support to serve the signature.
    """

    def __init__(self, signature: type[dspy.Signature]) -> None:
        self.inputs: dict[str, FieldInfo] = signature.input_fields
        self.outputs: dict[str, FieldInfo] = signature.output_fields
        last_output = list(self.outputs)[-1]
        self.forms = {name: infer_output_form(field, name == last_output) for name, field in self.outputs.items()}
        self.required_capabilities = {LOGPROBS for form in self.forms.values() if form.needs_odds}
        if len(self.outputs) > 1 or any(form.lead for form in self.forms.values()):
            self.required_capabilities.add(PREFILL)

        self._instruction = strip_default_instruction(signature.instructions)
        self._image_fields = {name for name, field in self.inputs.items() if is_image_field(field)}
        self._history_field = next((name for name, field in self.inputs.items() if _is_history_field(field)), None)
        self._visible_fields = [name for name in self.inputs if name != self._history_field]
        # Other fields may hold model output, such as a rationale, whose placeholders must not move an image.
        self._placeholder_fields = _QUESTION_FIELDS if "question" in self.inputs else frozenset(self.inputs)
        self._short_forms = {name: form for name, form in self.forms.items() if isinstance(form, ShortAnswerForm)}

    def build_messages(
        self, demos: Sequence[FieldValues], inputs: FieldValues, options: PromptOptions = DEFAULT_PROMPT_OPTIONS
    ) -> list[Message]:
        """Build the chat up to the model's turn.

        Args:
            demos: Examples, shown as earlier turns. One without any input or any output is left out.
            inputs: The call's inputs, with any `dspy.History`.
            options: The positions of the text and the instruction, relative to the images.

        Returns:
            Alternating user and assistant messages, which end with the user's.

        Raises:
            InputError: An `<image N>` placeholder names no image, or an input can't be sent.
        """
        history = inputs.get(self._history_field or "")
        turns = [*filter(self._is_usable_demo, demos), *(history.messages if history else ()), inputs]
        images_by_turn = [[to_lazy_image(image) for image in self._extract_images(turn)] for turn in turns]
        has_images = bool(self._image_fields) or any(images_by_turn)
        current_formats = self._select_formats(inputs)
        messages = []
        tool_results: list[ToolResult] = []
        for index, (turn, images) in enumerate(zip(turns, images_by_turn, strict=True)):
            is_current = index == len(turns) - 1
            formats = current_formats if is_current else self._select_demo_formats(turn, inputs)
            # A text-only demo, or a signature without images, may quote a question that has placeholders.
            resolves_placeholders = bool(images) or (is_current and bool(self._image_fields))
            lines = [TextSegment(f"Result of {tool}: {format_value(value)}") for tool, value in tool_results]
            lines += self._format_inputs(turn, formats, resolves_placeholders)
            segments = _join_lines(lines)
            if has_images and not options.instruction_first:
                separator = next((turn_format.separator for turn_format in formats.values()), "\n")
                instruction = self._format_instruction(inputs, formats)
                segments = _append_instruction(segments, separator, instruction, options.question_first)
            else:
                instruction = self._format_instruction(inputs, current_formats) if index == 0 else ""
                segments = _prepend_instruction(segments, instruction, options.question_first)
            content = [*map(to_lazy_image, iter_images(tool_results)), *interleave_images(segments, images)]
            parts = [TextPart(part) if isinstance(part, str) else build_image_part(part) for part in content]
            messages.append(Message.user(parts or [TextPart("")]))
            if not is_current:
                messages.append(Message.assistant(self._format_outputs(turn, formats)))
                tool_results = list(_iter_tool_results(turn))
        return messages

    def resolve_forms(self, inputs: FieldValues) -> dict[str, Form]:
        """Return the form of each output in a call with these inputs, whose choices or task prompt may change it."""
        return self.forms | {name: turn_format.form for name, turn_format in self._select_formats(inputs).items()}

    def get_output_label(self, name: str) -> str:
        """Return the text that precedes an output in the response. A signature's only output has none."""
        return _get_label(self.outputs[name]) if len(self.outputs) > 1 else ""

    def filter_leaking_demos(self, demos: Sequence[FieldValues], inputs: FieldValues) -> list[FieldValues]:
        """Remove the demos that are the question being asked, whose gold answer the model must not see.

        A signature does not say which field is the question, and other fields may hold an earlier call's output. So
        one shared text is enough: any text on the same images, or without images a sentence that few demos have.

        Args:
            demos: The predictor's demos.
            inputs: The call's inputs.

        Returns:
            The other demos, in order.
        """
        input_image_keys = self._get_image_keys(inputs)
        input_texts = self._get_normalized_texts(inputs)
        texts_by_demo = [self._get_normalized_texts(demo) for demo in demos]
        demo_counts = Counter(text for texts in texts_by_demo for text in texts)

        def leaks_answer(demo: FieldValues, demo_texts: set[tuple[str, str]]) -> bool:
            shared_texts = demo_texts & input_texts
            if self._extract_images(demo):
                texts_match = bool(shared_texts) or not demo_texts or not input_texts
                return texts_match and self._get_image_keys(demo) == input_image_keys
            shares_rare_sentence = any(
                _SENTENCE.search(text) and demo_counts[name, text] < max(3, len(demos)) for name, text in shared_texts
            )
            return bool(shared_texts) and (shares_rare_sentence or demo_texts <= input_texts)

        return [demo for demo, texts in zip(demos, texts_by_demo, strict=True) if not leaks_answer(demo, texts)]

    def _select_formats(self, inputs: FieldValues) -> dict[str, TurnFormat]:
        return {name: select_answer_format(self._instruction, form, inputs) for name, form in self._short_forms.items()}

    def _select_demo_formats(self, demo: FieldValues, inputs: FieldValues) -> dict[str, TurnFormat]:
        # A demo may have fields that the signature lacks, such as choices that its turn does not show.
        values = {name: demo.get(name) for name in self.inputs}
        return {
            name: select_demo_format(self._instruction, form, values, inputs)
            for name, form in self._short_forms.items()
        }

    def _is_usable_demo(self, demo: FieldValues) -> bool:
        return bool(self._format_outputs(demo, {})) and any(name in demo for name in self.inputs)

    def _format_instruction(self, inputs: FieldValues, formats: dict[str, TurnFormat]) -> str:
        """Format the instruction, followed by the field descriptions and the forms' hints."""
        lines = [next((turn_format.instruction for turn_format in formats.values()), self._instruction)]
        for field in self.inputs.values():
            if _get_description(field):
                lines.append(f"{_get_label(field)} {_get_description(field)}")
        for name, field in self.outputs.items():
            note = " ".join(filter(None, [_get_description(field), self.forms[name].hint(inputs)]))
            if note:
                lines.append(f"{self.get_output_label(name)} {note}".lstrip())
            elif not self._instruction and name != "answer":
                lines.append(f"Give the {_get_label(field).rstrip(':').lower()}.")
        return "\n".join(filter(None, lines))

    def _format_inputs(
        self, values: FieldValues, formats: dict[str, TurnFormat], resolves_placeholders: bool
    ) -> list[TextSegment]:
        """Format each text input as a line, or return the text of the task's prompt."""
        for turn_format in formats.values():
            if turn_format.task_prompt:
                return [TextSegment(turn_format.task_prompt.text, resolves_placeholders)]
        text_fields = self._list_text_fields(values)
        lines = []
        for name in text_fields:
            if values.get(name) is not None:
                text = self._format_input(name, values, has_label=name != "question" and len(text_fields) > 1)
                lines.append(TextSegment(text, resolves_placeholders and name in self._placeholder_fields))
        return lines

    def _format_input(self, name: str, values: FieldValues, has_label: bool) -> str:
        label = _get_label(self.inputs[name]) if has_label else ""
        form = get_declared_form(self.inputs[name])
        if name == "choices" and form is None and get_choices(values):
            # As in lmms-eval, the choices have no heading, unless the user has edited the field's prefix.
            heading = "" if label == "Choices:" else label
            return f"{heading}\n{format_value(format_choices(get_choices(values)))}".lstrip()
        text = format_value(form.write(values[name]) if form else values[name])
        if not text:
            return ""
        return f"{label} {text}" if label and not text.startswith("\n") else label + text

    def _format_outputs(self, demo: FieldValues, formats: dict[str, TurnFormat]) -> str:
        lines = []
        for name, form in self.forms.items():
            if demo.get(name) is not None:
                text = formats[name].format_answer(demo, demo[name]) if name in formats else form.write(demo[name])
                lines.append(f"{self.get_output_label(name)} {text}".lstrip())
        return "\n".join(lines)

    def _list_text_fields(self, values: FieldValues) -> list[str]:
        return [
            name for name in self._visible_fields if not is_only_images(values.get(name), name in self._image_fields)
        ]

    def _get_normalized_texts(self, values: FieldValues) -> set[tuple[str, str]]:
        """Return each text input with its field name, in lower case and with collapsed whitespace."""
        names = [name for name in self._list_text_fields(values) if values.get(name) is not None]
        return {(name, " ".join(format_value(values[name]).lower().split())) for name in names}

    def _extract_images(self, values: FieldValues) -> list[Any]:
        images = []
        for name in self._visible_fields:
            images += extract_images(values.get(name), name in self._image_fields)
        return images

    def _get_image_keys(self, values: FieldValues) -> list[str]:
        return [get_image_identity(image) for image in self._extract_images(values)]


get_formatter: Callable[..., PromptFormatter] = lru_cache(maxsize=256)(PromptFormatter)


def build_training_request(signature: type[dspy.Signature], inputs: FieldValues) -> GenerationRequest:
    """Build the prompt on which a model is fine-tuned for a signature.

    Args:
        signature: The signature to train for.
        inputs: The inputs of one training example.

    Returns:
        The request of a call without demos.
    """
    messages = get_formatter(signature).build_messages([], inputs)
    return GenerationRequest.from_request(Request(model="any", messages=tuple(messages)))


def _join_lines(lines: Sequence[TextSegment]) -> list[TextSegment]:
    """Put a line break between the lines that are not empty."""
    segments: list[TextSegment] = []
    for line in lines:
        if line.text:
            segments += [TextSegment("\n"), line] if segments else [line]
    return segments


def _append_instruction(
    inputs: list[TextSegment], separator: str, instruction: str, question_first: bool
) -> list[TextSegment]:
    separator = separator if inputs and instruction else ""
    return [*inputs, TextSegment(separator, is_image_slot=question_first), TextSegment(instruction)]


def _prepend_instruction(inputs: list[TextSegment], instruction: str, question_first: bool) -> list[TextSegment]:
    separator = TextSegment("\n" if inputs and instruction else "", is_image_slot=not question_first)
    return [TextSegment(instruction), separator, *inputs, TextSegment("", is_image_slot=question_first)]


def _get_field_extra(field: FieldInfo, key: str) -> str:
    extra = field.json_schema_extra
    return str(extra.get(key) or "") if isinstance(extra, dict) else ""


def _get_label(field: FieldInfo) -> str:
    return _get_field_extra(field, "prefix").capitalize()


def _get_description(field: FieldInfo) -> str:
    description = _get_field_extra(field, "desc")
    return "" if description.startswith("${") else description  # DSPy's default for a field without a description


def _is_history_field(field: FieldInfo) -> bool:
    return dspy.History in (field.annotation, *get_args(field.annotation))


def _iter_tool_results(turn: FieldValues) -> Iterator[ToolResult]:
    for value in turn.values():
        if isinstance(value, dspy.ToolCalls) and value.tool_call_results:
            for result in dspy.ToolCallResults.model_validate(value.tool_call_results).tool_call_results:
                yield result.name, result.value
