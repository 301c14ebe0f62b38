"""Generate the candidates that change a program's instructions, settings or kind. Each has a single change."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import median_low
from typing import Any, Unpack

import dspy

from hopscope.backends.adapter import ConstrainedAdapter, get_engine
from hopscope.backends.prompt_options import PromptSettings
from hopscope.config import MAX_IMAGE_SIZE, MIN_IMAGE_SIZE
from hopscope.data.image_file import iter_images, to_lazy_image
from hopscope.errors import ModelError
from hopscope.heuristics.best.program import Best
from hopscope.predict.predictor import Predictor, convert_to_predictor
from hopscope.predict.prompt_settings import get_prompt_settings, set_prompt_settings
from hopscope.programs.apcot import ApCoT
from hopscope.programs.cot import CoT
from hopscope.programs.direct import Direct
from hopscope.programs.ktprompt import KtAnswer
from hopscope.runtime.backend_checks import validate_capabilities
from hopscope.runtime.program_registry import get_program_name
from hopscope.runtime.program_spec import get_predictors
from hopscope.tuning.candidates import Candidate, Change, TuningExample

# Changes a predictor in place. It also receives the program that contains it, and the held-out fold.
PredictorEdit = Callable[[dspy.Module, dspy.Predict, int | None], None]

_ALTERNATIVE_PROGRAMS = (Direct, Best, CoT, ApCoT)
_MAX_TUNED_PREDICTORS = 3
_INSPECTED_EXAMPLE_COUNT = 32


def list_frequent_predictors(parent: Candidate, examples: Sequence[TuningExample]) -> list[str]:
    """List the predictors that are worth tuning.

    Args:
        parent: A program with outcomes.
        examples: The examples of the search.

    Returns:
        The names of up to three predictors that at least a third of the runs call, by how often they make a run's last
        call.
    """
    calls = [(call.example, call.predictor_name) for call in parent.iter_calls(examples)]
    run_counts = Counter(name for _, name in set(calls))
    last_call_counts = Counter(dict(calls).values())
    min_run_count = max(1, len(parent.outcomes)) / 3
    names = [name for name in get_predictors(parent.get_program()) if run_counts[name] >= min_run_count]
    return sorted(names, key=last_call_counts.__getitem__, reverse=True)[:_MAX_TUNED_PREDICTORS]


def build_predictor_change(predictor_name: str, edit: PredictorEdit) -> Change:
    """Return the change that applies `edit` to the named predictor of a program."""

    def change_predictor(program: dspy.Module, held_out_fold: int | None) -> dspy.Module:
        # `set_nearest` replaces a plain `dspy.Predict` inside its parent module, but a top-level one has no parent.
        if isinstance(program, dspy.Predict) and not isinstance(program, Predictor):
            program = convert_to_predictor(program)
        edit(program, get_predictors(program)[predictor_name], held_out_fold)
        return program

    return change_predictor


def replace_instruction(
    parent: Candidate, predictor_name: str, instruction: str, seen_folds: frozenset[int] = frozenset()
) -> Candidate:
    """Return the candidate in which a predictor has `instruction`, written from the mistakes in `seen_folds`."""

    def set_instruction(_program: dspy.Module, predictor: dspy.Predict, _fold: int | None) -> None:
        predictor.signature = predictor.signature.with_instructions(instruction)

    change = build_predictor_change(predictor_name, set_instruction)
    return Candidate(f"a new instruction for {predictor_name}", change, parent, key=instruction, seen_folds=seen_folds)


def vary_built_in_program(parent: Candidate) -> Iterator[Candidate]:
    """Replace a built-in answering program with the others.

    Args:
        parent: The current program. It has no alternatives if it is a user's module, if one of its predictors has its
            own LM, or if an answerer model is configured, which is trained for one program.

    Yields:
        Each other built-in program that the back end supports.
    """
    program_class = type(parent.get_program())
    has_own_lm = any(predictor.lm for predictor in parent.get_program().predictors())
    adapter = dspy.settings.adapter
    has_answerer = isinstance(adapter, ConstrainedAdapter) and "answerer" in adapter.roles
    if program_class not in (*_ALTERNATIVE_PROGRAMS, KtAnswer) or has_own_lm or has_answerer:
        return
    for alternative_class in _ALTERNATIVE_PROGRAMS:
        if alternative_class is program_class:
            continue
        program = alternative_class()
        try:
            validate_capabilities(program)
        except ModelError:
            continue
        yield Candidate.from_program(f"the program {get_program_name(program)}", program, parent)


def vary_guides(parent: Candidate, examples: Sequence[TuningExample]) -> Iterator[Candidate]:
    """Yield a candidate with the guide toggled, for each frequent predictor whose guide the `guide` setting allows."""

    def toggle_guide(_program: dspy.Module, predictor: dspy.Predict, _fold: int | None) -> None:
        predictor.guide = None if predictor.guide else predictor.original_guide

    adapter = dspy.settings.adapter
    if not isinstance(adapter, ConstrainedAdapter):
        return
    for name in list_frequent_predictors(parent, examples):
        original = get_predictors(parent.get_program())[name]
        has_guide = isinstance(original, Predictor) and (original.guide or original.original_guide)
        if has_guide and adapter.allows_guides(original.resolve_lm()):
            description = f"the guide of {name} {'off' if original.guide else 'on'}"
            yield Candidate(description, build_predictor_change(name, toggle_guide), parent)


def vary_constants(parent: Candidate) -> Iterator[Candidate]:
    """Yield a candidate for each alternative value in the program's `CONSTANTS`."""

    def set_constant(name: str, value: Any, program: dspy.Module, _fold: int | None) -> dspy.Module:
        setattr(program, name, value)
        return program

    for name, values in getattr(parent.get_program(), "CONSTANTS", {}).items():
        for value in values:
            if value != getattr(parent.get_program(), name):
                yield Candidate(f"{name} set to {value}", partial(set_constant, name, value), parent)


def vary_layout(parent: Candidate, examples: Sequence[TuningExample]) -> Iterator[Candidate]:
    """Yield a candidate that moves the question, and one that moves the instruction, relative to the image."""
    if not _list_input_images(examples):
        return
    settings = get_prompt_settings(parent.get_program())
    question_first = not settings.get("question_first")
    description = f"the question {'before' if question_first else 'after'} the image"
    yield _change_prompt_settings(parent, description, question_first=question_first)
    instruction_first = not settings.get("instruction_first")
    description = f"the instruction {'in the shared prefix' if instruction_first else 'after the question'}"
    yield _change_prompt_settings(parent, description, instruction_first=instruction_first)


def vary_image_size(parent: Candidate, examples: Sequence[TuningExample], factor: float) -> Iterator[Candidate]:
    """Yield the candidate whose `image_size` is `factor` times the current one, which by default is the images' own."""
    images = _list_input_images(examples)
    if not images:
        return
    current_size = get_prompt_settings(parent.get_program()).get("image_size") or dspy.settings.lm.engine.image_size
    size = round(factor * (current_size or median_low(max(to_lazy_image(image).read_size()) for image in images)))
    if MIN_IMAGE_SIZE <= size <= MAX_IMAGE_SIZE:
        candidate = _change_prompt_settings(parent, f"image_size {size}", image_size=size)
        candidate.must_save_tokens = factor < 1  # Where an image has a fixed price, a smaller one only loses detail.
        yield candidate


def _list_input_images(examples: Sequence[TuningExample]) -> list[Any]:
    """List the images of the first examples, or none if the LM is not hopscope's and so has no prompt settings."""
    if get_engine(dspy.settings.lm) is None:
        return []
    inputs = [dict(example.example.inputs()) for example in examples[:_INSPECTED_EXAMPLE_COUNT]]
    return [image for values in inputs for image in iter_images(values)]


def _change_prompt_settings(parent: Candidate, description: str, **settings: Unpack[PromptSettings]) -> Candidate:
    def set_settings(program: dspy.Module, _fold: int | None) -> dspy.Module:
        set_prompt_settings(program, **settings)
        return program

    return Candidate(description, set_settings, parent)
