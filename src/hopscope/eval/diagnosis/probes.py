"""Ask the probes of one question through the user's program, and collect their results as evidence."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypedDict

import dspy

from hopscope.backends.sampling import open_sampling_scope
from hopscope.core.box import Box, compute_enclosing_box
from hopscope.core.diagnosis import Probe, ProbeKind
from hopscope.core.sample import Sample
from hopscope.core.steps import Decomposition, QuestionStep, StepSource
from hopscope.errors import CostLimitError, InputError, ServerDownError, find_hopscope_cause
from hopscope.eval.diagnosis.answer_review import AnswerReviewer, matches_by_rule, warn_once
from hopscope.eval.program_inputs import InputColumns, build_program_inputs
from hopscope.grounding.crops import crop_to_boxes
from hopscope.grounding.protocol import get_current_grounder
from hopscope.heuristics.answer_equivalence import leaks_answer
from hopscope.runtime.execution import run_example
from hopscope.tasks.normalization import normalize_text
from hopscope.tasks.responses import require_response_text
from hopscope.tasks.task import Task


class Evidence(TypedDict):
    """What the probes showed about one answer. It is a row of the run in `probes/`.

    Attributes:
        response: The program's response to the whole question.
        is_correct: Whether the metric accepts it.
        means_gold: Whether it is correct, or is the gold answer in other words.
        source: The source of the steps, or None if there are none.
        distrust_reason: Why the steps were not asked, if they can't be trusted.
        step_count: The number of steps, asked or not.
    """

    id: str
    response: str
    is_correct: bool
    means_gold: bool
    source: StepSource | None
    distrust_reason: str | None
    step_count: int
    probes: list[Probe]


def find_failed_step(evidence: Evidence) -> Probe | None:
    """Return the probe of the first step that is wrong when it is asked alone, or None."""
    return next((probe for probe in evidence["probes"] if probe["kind"] == "step" and not probe["correct"]), None)


@dataclass(frozen=True)
class Prober:
    """Asks probes as an evaluation asks questions: with the same program, task prompt, hint and input columns."""

    module: dspy.Module
    task: Task
    input_columns: InputColumns
    reviewer: AnswerReviewer
    seed: int = 0

    def probe_steps(
        self, sample: Sample, image: Any, decomposition: Decomposition | None, response: str, is_correct: bool
    ) -> Evidence:
        """Review the answer to a whole question, and ask each of its steps alone.

        Args:
            sample: The question.
            image: Its image, a list of its images, or None.
            decomposition: Its steps. One is left out if its answer is unknown or is in its own question.
            response: The program's response to the whole question, which is reused for a step with the same text.
            is_correct: Whether the metric accepts `response`.

        Returns:
            The evidence, with the `step` probes.
        """
        evidence = Evidence(
            id=sample.id,
            response=response,
            is_correct=is_correct,
            means_gold=is_correct or self.reviewer.means_gold(sample, response),
            source=decomposition.source if decomposition else None,
            distrust_reason=decomposition.distrust_reason if decomposition else None,
            step_count=len(decomposition.steps) if decomposition else 0,
            probes=[],
        )
        if decomposition is None or decomposition.distrust_reason:
            return evidence
        for hop, step in enumerate(decomposition.steps, start=1):
            is_whole_question = _is_same_text(step.question, sample.question)
            if step.answer is None or (not is_whole_question and leaks_answer(step.question, step.answer)):
                continue
            if is_whole_question:
                probe = _build_probe("step", hop, sample, response, evidence["means_gold"], step)
            else:
                probe = self._ask_step("step", hop, sample, image, step)
            if not probe["correct"] and not evidence["means_gold"] and find_failed_step(evidence) is None:
                probe["type"] = self.reviewer.classify_step(step)
            evidence["probes"].append(probe)
        return evidence

    def probe_remaining(self, sample: Sample, image: Any, steps: tuple[QuestionStep, ...]) -> list[Probe]:
        """Ask the whole question with its first k steps resolved, for each k at which no step has the same text."""
        asked_questions = [sample.question, *(step.question for step in steps)]
        probes = []
        for hop, step in enumerate(steps[:-1], start=1):
            question = step.remaining_question
            if not question or leaks_answer(question, sample.answer or ""):
                continue
            if not any(_is_same_text(question, asked) for asked in asked_questions):
                remaining = replace(sample, question=question)
                response = self._run_program(self.task, remaining, image)
                is_correct = self.reviewer.means_gold(remaining, response)
                probes.append(_build_probe("remaining", hop, remaining, response, is_correct))
        return probes

    def probe_crop(self, sample: Sample, image: Any, hop: int, step: QuestionStep) -> Probe | None:
        """Ask a step on a crop to its box. Return None if there is no box, or the program can't take a crop."""
        if len(sample.images) != 1:
            return None
        box = step.box or _locate_objects(image, step.object_names)
        crop = crop_to_boxes(image, [box]) if box else image
        if crop is image:
            return None
        return _run_optional_probe(partial(self._ask_step, "crop", hop, sample, crop, replace(step, box=box)))

    def probe_blind(self, sample: Sample, response: str) -> Probe | None:
        """Ask a correctly answered question without its image. Return None if the program needs an image."""

        def ask_blind() -> Probe:
            blind_response = self._run_program(self.task, sample, None)
            is_correct = blind_response == response or matches_by_rule(sample, blind_response)
            return _build_probe("blind", None, sample, blind_response, is_correct)

        return _run_optional_probe(ask_blind) if sample.image else None

    def _ask_step(self, kind: ProbeKind, hop: int, sample: Sample, image: Any, step: QuestionStep) -> Probe:
        if _is_same_text(step.question, sample.question):
            step_sample = sample
            task = self.task
        else:
            step_sample = replace(sample, question=step.question, answers=_list_step_answers(step), choices=None)
            task = self._select_step_task(step_sample)
        response = self._run_program(task, step_sample, image)
        return _build_probe(kind, hop, step_sample, response, self.reviewer.means_gold(step_sample, response), step)

    def _select_step_task(self, step_sample: Sample) -> Task:
        """Avoid a task's prompt if it asks for the whole question's answer format, such as a letter or a unit."""
        prompt = self.task.build_prompt(step_sample)
        if prompt is None or prompt.answer_format == "short":
            return self.task
        return Task({}, self.task.roles, multiple_choice=False, keep_images=True)

    def _run_program(self, task: Task, sample: Sample, image: Any) -> str:
        with open_sampling_scope(self.seed, 0, sample.id):
            prediction = self.module(**build_program_inputs(task, sample, image, self.input_columns))
        return require_response_text(prediction["answer"])


def _list_step_answers(step: QuestionStep) -> tuple[str, ...]:
    """Return the accepted answers, without any of `other_answers` that can be copied verbatim from the question."""
    question_text = f" {normalize_text(step.question)} "
    other_answers = [answer for answer in step.other_answers if f" {normalize_text(answer)} " not in question_text]
    return tuple(dict.fromkeys([step.answer or "", *other_answers]))


def _run_optional_probe(ask_probe: Callable[[], Probe]) -> Probe | None:
    """Run a probe whose `image` a user's program may reject, as one that reads the image's file does."""
    outcome = run_example(lambda _: ask_probe(), None)
    if outcome.error:
        warn_once(f"Some probes on a crop or without the image are omitted, because they failed: {outcome.error}")
    return outcome.result


def _locate_objects(image: Any, object_names: tuple[str, ...]) -> Box | None:
    """Return the region that encloses all named objects, or None if the grounder misses one or is unavailable."""
    if not object_names:
        return None
    try:
        groundings = get_current_grounder().ground(image, object_names)
    except InputError as error:
        if isinstance(find_hopscope_cause(error), CostLimitError | ServerDownError):
            raise
        warn_once(f"Some probes on a crop are omitted, because the grounder failed: {error}")
        return None
    if not all(grounding.found and grounding.boxes for grounding in groundings):
        return None
    return compute_enclosing_box([box for grounding in groundings for box in grounding.boxes])


def _is_same_text(first: str, second: str) -> bool:
    return normalize_text(first) == normalize_text(second)


def _build_probe(
    kind: ProbeKind, hop: int | None, sample: Sample, response: str, is_correct: bool, step: QuestionStep | None = None
) -> Probe:
    return Probe(
        kind=kind,
        hop=hop,
        question=sample.question,
        gold=sample.answer or "",
        answer=response,
        correct=is_correct,
        relation=step.relation if step else None,
        type=step.type if step else None,
        box=list(step.box) if step and step.box else None,
    )
