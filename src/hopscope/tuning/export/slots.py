"""Find the positions of a question's inputs in a prompt, by formatting the prompt with marker texts as the inputs.

The result is a list of segments, each a literal text or an input's name, so no user's text is parsed as a template.
"""

import re
import uuid
from dataclasses import replace

from hopscope.backends.client.json_mode import JsonObject
from hopscope.core.prompt import TaskPrompt, TaskQuestion
from hopscope.core.sample import Sample
from hopscope.errors import InputError
from hopscope.tasks.dataset import Dataset
from hopscope.tuning.export.standalone.render import format_segment, select_kind

_MARKER_PREFIX = f"x{uuid.uuid4().hex}"  # its first letter shows whether a task capitalizes the question
MARKERS = {name: f"{_MARKER_PREFIX}{name}" for name in ("question", "possible_answer", "rationale", "choices")}
_FIRST_CHOICE, _SECOND_CHOICE = f"{_MARKER_PREFIX}first", f"{_MARKER_PREFIX}second"
_MARKER_CHOICES = {
    "open": None,
    "choices": (_FIRST_CHOICE, _SECOND_CHOICE),
    "ambiguous_choices": (_FIRST_CHOICE, _SECOND_CHOICE, "A"),
}
_MARKER = re.compile(f"({'|'.join(MARKERS.values())})", re.IGNORECASE)


def build_marker_questions(dataset: Dataset | None) -> dict[str, TaskQuestion]:
    """Build a question of markers for each kind of question.

    Args:
        dataset: The data whose benchmark prompt the questions carry, or None for the program's own wording.

    Returns:
        The questions by kind. With a benchmark's prompt, only the kinds that `dataset` has.

    Raises:
        InputError: If the prompt of a sample depends on more than its hint, question and choices.
    """
    if dataset is None or not any(map(dataset.task.build_prompt, dataset.examples)):
        return {kind: TaskQuestion(MARKERS["question"], None, choices) for kind, choices in _MARKER_CHOICES.items()}
    questions: dict[str, TaskQuestion] = {}
    for sample in dataset.examples:
        kinds = ["choices", "ambiguous_choices"] if sample.choices else ["open"]
        for kind in kinds:
            if kind not in questions:
                marker_sample = replace(sample, question=MARKERS["question"], choices=_MARKER_CHOICES[kind], hint=None)
                questions[kind] = dataset.task.build_question(marker_sample)
        question = dataset.task.build_question(sample)
        if _fill_prompt(questions[select_kind(sample.choices or ())], question, sample) != question.prompt:
            raise InputError(
                f"{dataset.file}, question {sample.id}: can't export the prompt of the task {dataset.format}, which "
                "depends on more than the question and its choices; omit `data` to export the program's own wording"
            )
    return questions


def split_segments(text: str) -> list[JsonObject]:
    """Split a prompt that was formatted with markers into literal segments and input segments."""
    choice_format: JsonObject = {}
    match = re.search(f"{_FIRST_CHOICE}(.*){_SECOND_CHOICE}", text, re.DOTALL)
    if match:
        separator, label, label_suffix = match[1].partition("B")
        choice_format = {"separator": separator, "label_suffix": label_suffix if label else None}
        before = text[: match.start()].removesuffix(f"A{label_suffix}" if label else "")
        after = text[match.end() :].removeprefix(f"{separator}C{label_suffix}A" if label else f"{separator}A")
        text = before + MARKERS["choices"] + after
    segments: list[JsonObject] = []
    for index, piece in enumerate(_MARKER.split(text)):
        if piece == MARKERS["choices"]:
            segments.append({"input": "choices"} | choice_format)
        elif index % 2:
            segments.append({"input": piece[len(_MARKER_PREFIX) :], "capitalize": piece[0].isupper()})
        elif piece:
            segments.append({"text": piece})
    return segments


def _fill_prompt(marker_question: TaskQuestion, question: str, sample: Sample) -> TaskPrompt | None:
    if marker_question.prompt is None:
        return None
    values = {"question": question, "choices": sample.choices}
    segments = split_segments(marker_question.prompt.text)
    return replace(marker_question.prompt, text="".join(format_segment(segment, values) for segment in segments))
