"""Have a model write the steps of a freely written question, and check what it wrote."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import dspy

from hopscope.backends.adapter import ConstrainedAdapter
from hopscope.backends.models import language_model
from hopscope.config import Config
from hopscope.core.sample import Sample
from hopscope.core.steps import Decomposition, QuestionStep
from hopscope.data.cells import parse_list
from hopscope.errors import InputError
from hopscope.eval.scorer import is_too_small_to_judge
from hopscope.heuristics.answer_equivalence import leaks_answer
from hopscope.runtime.program_identity import describe_program
from hopscope.runtime.program_io import Program, load_program
from hopscope.runtime.program_registry import accepts_argument, get_program_name
from hopscope.runtime.session import describe_model
from hopscope.signatures.answering import Images
from hopscope.signatures.decomposition import WrittenStep
from hopscope.tasks.normalization import normalize_text

MAX_WRITTEN_STEPS = 6
_EXPLANATION_COLUMNS = ("rationale", "rationales", "explanation", "solution")


class ModelStepWriter:
    """Runs a step program on the first model that is set of `teacher`, `llm` and `vlm`.

    Args:
        config: The models. An `llm` may read only text, so it gets no image.
        program: A program with the inputs and outputs of `WriteSteps`, or None for that one.

    Attributes:
        is_trusted: False for a model that is too small to write steps, unless the user named it as `teacher.model` or
            gave a `program`.

    Raises:
        InputError: If `program` takes no `answer`.
    """

    def __init__(self, config: Config, program: Program | None = None) -> None:
        self._config = config
        self._model = config.teacher or config.llm or config.vlm.model_copy(update={"temperature": None})
        self._program = load_program(program or "steps")
        if not accepts_argument(self._program, "answer"):
            name = get_program_name(self._program)
            raise InputError(f"{name} writes no steps: its forward must take `question` and `answer`")
        is_named_teacher = config.teacher is not None and "model" in config.teacher.model_fields_set
        self.is_trusted = (
            is_named_teacher or program is not None or not is_too_small_to_judge(self._model, config.engine)
        )

    @cached_property
    def _lm(self) -> dspy.LM:
        """The model, which is built on the worker, and keeps its server's connections open between samples."""
        return language_model(self._model, self._config.engine)

    def get_identity(self) -> dict[str, Any] | None:
        """Describe the program and its model, or return None if they are never called."""
        if not self.is_trusted:
            return None
        return {"program": describe_program(self._program), "model": describe_model(self._model, self._config.engine)}

    def write_steps(self, sample: Sample, image: Images) -> Decomposition:
        """Write and check the steps of `sample`, which must have a gold answer."""
        if not self.is_trusted:
            return Decomposition("model", (), "the model is too small to write steps; set teacher.model")
        is_text_only = self._config.llm is not None and self._config.teacher is None
        optional_inputs = {
            "image": None if is_text_only else image,
            "choices": list(sample.choices) if sample.choices else None,
            "path": sample.path,
            "explanation": _get_explanation(sample),
        }
        inputs = {name: value for name, value in optional_inputs.items() if accepts_argument(self._program, name)}
        with dspy.context(lm=self._lm, adapter=ConstrainedAdapter(guide=self._config.guide)):
            steps = self._program(question=sample.question, answer=sample.answer, **inputs).steps
        return convert_written_steps([WrittenStep.model_validate(step, from_attributes=True) for step in steps], sample)


def convert_written_steps(written_steps: Sequence[WrittenStep], sample: Sample) -> Decomposition:
    """Check a model's steps against the question's gold answers.

    Args:
        written_steps: The output of a step program.
        sample: The question.

    Returns:
        The steps. One whose question contains its answer has no answer. They are distrusted if they repeat a question,
        are too many, or don't end in a gold answer.
    """
    steps = [_convert_step(step, sample) for step in written_steps[:MAX_WRITTEN_STEPS]]
    gold_answers = {normalize_text(answer) for answer in sample.answers}
    if len(written_steps) > MAX_WRITTEN_STEPS:
        return Decomposition("model", tuple(steps), f"the model wrote more than {MAX_WRITTEN_STEPS} steps")
    if not steps or normalize_text(written_steps[-1].answer or "") not in gold_answers:
        return Decomposition("model", tuple(steps), "the written steps don't end in the gold answer")
    if len({normalize_text(step.question) for step in steps}) < len(steps):
        return Decomposition("model", tuple(steps), "the written steps repeat a question")
    last_step = replace(steps[-1], remaining_question=None)
    if len(steps) == 1:  # a paraphrase would only measure the wording
        last_step = replace(last_step, question=sample.question, answer=sample.answer)
    if last_step.answer is not None:
        other_answers = tuple(answer for answer in dict.fromkeys(sample.answers) if answer != last_step.answer)
        last_step = replace(last_step, other_answers=other_answers)
    return Decomposition("model", (*steps[:-1], last_step))


def _convert_step(step: WrittenStep, sample: Sample) -> QuestionStep:
    question = step.question.strip()
    answer = (step.answer or "").strip()
    remaining_question = (step.remaining_question or "").strip()
    is_answer_known = question and answer and not leaks_answer(question, answer)
    is_resolved = answer and remaining_question and not leaks_answer(remaining_question, sample.answer or "")
    return QuestionStep(
        question=question,
        answer=answer if is_answer_known else None,
        relation=step.relation or None,
        type=step.type,
        remaining_question=remaining_question if is_resolved else None,
        object_names=tuple(step.objects),
    )


def _get_explanation(sample: Sample) -> str | None:
    cells = [sample.metadata.get(column) for column in _EXPLANATION_COLUMNS]
    return " ".join(str(text) for cell in cells if cell for text in parse_list(cell)) or None
