"""Put a question spec into words, with a template or a model, validate the text, and build its GQA record."""

from dataclasses import dataclass
from typing import Any

import dspy

from hopscope.core.chains import NAME
from hopscope.core.sample import Sample
from hopscope.data.image_file import ImageFile
from hopscope.errors import InputError
from hopscope.generation import rejection_reasons
from hopscope.generation.question_sets import build_base_record
from hopscope.generation.question_spec import QuestionSpec
from hopscope.generation.question_validation import review_question, validate_wording
from hopscope.heuristics.guides.chain_question import build_template_question
from hopscope.programs.checker import Checker
from hopscope.runtime.program_io import Program, load_program
from hopscope.runtime.program_registry import accepts_argument
from hopscope.runtime.run_directory import ResultRow

_MAX_ATTEMPTS = 6
_GENERATOR_PARAMETERS = ("chain", "answer", "image", "seed")


def load_generator(program: Program) -> dspy.Module:
    """Load a program that puts a chain into words.

    Args:
        program: A built-in name, a saved program, `file.py:object`, or a module.

    Returns:
        The module.

    Raises:
        InputError: If it cannot be loaded, or does not accept `chain`, `answer`, `image` and `seed`.
    """
    module = load_program(program)
    missing_parameters = [name for name in _GENERATOR_PARAMETERS if not accepts_argument(module, name)]
    if missing_parameters:
        raise InputError(
            f"{type(module).__name__} is not a question generator: it must take chain, answer, image and seed, "
            f"but lacks {', '.join(missing_parameters)}"
        )
    return module


def is_limited_to_names(program: dspy.Module) -> bool:
    """Check whether a generator can only ask for a name, because it was trained so or does not accept `asks`."""
    return bool(getattr(program, "trained", None)) or not accepts_argument(program, "asks")


@dataclass(frozen=True)
class QuestionGenerator:
    """Generates the row of each planned question. It is picklable, so that Ray workers can call `generate_row`.

    Attributes:
        program: The result of `load_generator`.
        uses_templates: Whether templates, and not `program`, word the questions of complete graphs.
        checker: The program that reviews a question on its image, or None to leave the questions unchecked.
        fluency_checker: The program that rates fluency.
        specs: The questions by sample id.
        seed: The seed from which the sampling seed of each retry is derived.
        shortcut_free: Whether every hop must be required for the answer.
        graph_origin: The record's `sceneGraph`.
    """

    program: dspy.Module
    uses_templates: bool
    checker: dspy.Module | None
    fluency_checker: Checker
    specs: dict[str, QuestionSpec]
    seed: int
    shortcut_free: bool
    graph_origin: str

    def generate_row(self, sample: Sample, image: ImageFile | None) -> ResultRow:
        """Generate and validate one question. Only a problem with the wording leads to another attempt.

        Args:
            sample: Supplies the spec's id and the image's file name.
            image: The image, if available.

        Returns:
            A row with the wordings `tried`, the rejection reasons in `faults`, and a `record` if one passed.
        """
        spec = self.specs[sample.id]
        reasons: list[str] = []
        wordings: list[str] = []
        row: ResultRow = {"id": sample.id, "faults": reasons, "tried": wordings}
        if spec.is_exact and self.uses_templates:
            wordings.append(build_template_question(spec.chain, spec.query))
            simpler_questions = [item["question"] for item in spec.record_fields["ladder"]]
            return row | {"record": self._build_record(wordings[0], simpler_questions, sample)}

        for attempt in range(_MAX_ATTEMPTS):
            prediction = self._generate_wording(spec, image, attempt)
            question = prediction.question
            if question in wordings:
                continue
            wordings.append(question)
            reason = self._validate_text(question, spec)
            if reason:
                reasons.append(reason)
                continue
            if self.checker and image and not spec.is_exact:
                reason = review_question(question, spec, image, self.checker, self.shortcut_free)
            if reason:
                reasons.append(reason)
            else:
                row["record"] = self._build_record(question, prediction.get("simpler", []), sample)
            break
        return row

    def _generate_wording(self, spec: QuestionSpec, image: ImageFile | None, attempt: int) -> dspy.Prediction:
        inputs: dict[str, Any] = {"chain": spec.chain, "answer": spec.answer, "image": image}
        if spec.query != NAME and not is_limited_to_names(self.program):
            inputs["asks"] = spec.query
        sampling_seed = self.seed * _MAX_ATTEMPTS + attempt if attempt else None  # the first attempt is greedy
        return self.program(**inputs, seed=sampling_seed)

    def _validate_text(self, question: str, spec: QuestionSpec) -> str | None:
        reason = validate_wording(question, spec)
        if reason is None and not self.fluency_checker.is_fluent(question):
            return rejection_reasons.NOT_FLUENT
        return reason

    def _build_record(self, question: str, simpler_questions: list[str], sample: Sample) -> dict[str, Any]:
        spec = self.specs[sample.id]
        return {
            **build_base_record(question, spec.answer, sample.image),
            **spec.record_fields,
            "simplerQuestions": simpler_questions,
            "sceneGraph": "complete" if spec.is_exact else self.graph_origin,
        }
