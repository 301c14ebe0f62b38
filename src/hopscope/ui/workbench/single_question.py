"""Run the editor's program on one question, to show its prompts or to make a demo of one predictor's call."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypedDict

import dspy

from hopscope.config import Config
from hopscope.core.sample import Sample
from hopscope.data.image_file import ImageFile
from hopscope.errors import InputError, format_unknown_name
from hopscope.eval.evaluation import ask
from hopscope.eval.prompts import PromptTrace, trace_prompts
from hopscope.predict.reranked_program import strip_reranker
from hopscope.runtime.demo_serialization import serialize_demos
from hopscope.runtime.execution import run_example
from hopscope.runtime.program_spec import get_predictors
from hopscope.runtime.session import using
from hopscope.runtime.trained_models import attach_trained_models
from hopscope.tasks.responses import require_response_text
from hopscope.ui.workbench.program_editor import ProgramEdit
from hopscope.ui.workbench.programs import select_demo_fields
from hopscope.ui.workbench.service import WorkbenchService


class TracedAnswer(TypedDict):
    """An answer, with the model calls that produced it."""

    answer: str
    calls: list[PromptTrace]


class NewDemo(TypedDict):
    """A demo for the editor. `generatedFields` are the fields that the model wrote, which the user should check."""

    demo: dict[str, Any]
    generatedFields: list[str]


def ask_sample(service: WorkbenchService, edit: ProgramEdit, config: Config, sample_id: str) -> TracedAnswer:
    """Run the edited program on the question `sample_id` of the data set, and return its answer and calls."""
    module = attach_trained_models(service.programs.build_edited_program(edit), config)
    with using(config):
        return _trace_answer(module, partial(service.target.predict_sample, module, service.get_sample(sample_id)))


def ask_image(service: WorkbenchService, edit: ProgramEdit, config: Config, image_id: str, text: str) -> TracedAnswer:
    """Ask the edited program `text` about the uploaded image `image_id`, and return its answer and calls."""
    module = attach_trained_models(service.programs.build_edited_program(edit), config)
    return _trace_answer(module, partial(ask, ImageFile(service.images.get_file(image_id)), text, module, config))


def build_demo(
    service: WorkbenchService, edit: ProgramEdit, config: Config, sample_id: str, predictor_name: str
) -> NewDemo:
    """Make a demo for one predictor from a question of the data set.

    Args:
        service: The workbench.
        edit: The program.
        config: The back end. It is called only if the question and its gold answer do not determine the demo.
        sample_id: The question.
        predictor_name: The predictor.

    Returns:
        The inputs that the predictor receives for the question, and gold outputs or else its own.

    Raises:
        InputError: If the predictor is unknown, or the program fails or does not call it.
    """
    sample = service.get_sample(sample_id)
    module = attach_trained_models(service.programs.build_edited_program(edit), config)
    predictors = get_predictors(strip_reranker(module))
    if predictor_name not in predictors:
        raise InputError(format_unknown_name("predictor", predictor_name, predictors))
    predictor = predictors[predictor_name]
    signature = predictor.signature
    known_fields = service.programs.build_known_fields(sample)
    # In a program with several predictors, an input named `question` may hold an earlier predictor's output.
    demo = select_demo_fields(known_fields, signature) if len(predictors) == 1 else None
    if demo is None:
        with using(config):
            inputs, outputs = _trace_call(predictor, partial(service.target.predict_sample, module), sample)
        is_same_question = inputs.get("question", known_fields.get("question")) == known_fields.get("question")
        demo = outputs | (known_fields if is_same_question else {}) | inputs
    generated_fields = [name for name in signature.fields if demo.get(name) not in (None, *known_fields.values())]
    (serialized_demo,) = serialize_demos([demo], signature, service.images.register_copy)
    return NewDemo(demo=serialized_demo, generatedFields=generated_fields)


def _trace_call(
    predictor: dspy.Predict, predict: Callable[[Sample], dspy.Prediction], sample: Sample
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the inputs and outputs of the last call of `predictor` in `predict(sample)`."""
    example_run = run_example(predict, sample, keep_trace=True)
    for called_predictor, inputs, outputs in reversed(example_run.trace):
        if called_predictor is predictor:
            return dict(inputs), dict(outputs)
    reason = example_run.error or "the program does not call this predictor for it"
    raise InputError(f"question {sample.id} gives no example of {predictor.signature.signature}: {reason}")


def _trace_answer(module: dspy.Module, predict: Callable[[], dspy.Prediction]) -> TracedAnswer:
    prediction, calls = trace_prompts(module, predict)
    return TracedAnswer(answer=require_response_text(prediction.get("answer", "")), calls=calls)
