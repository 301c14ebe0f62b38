"""Show the exact prompts that a program sends for one question."""

from collections.abc import Callable
from typing import Any, TypedDict

import dspy
from dspy.lm15 import Request

from hopscope.backends.call_recording import CallRecord, record_calls, record_external_calls
from hopscope.backends.engine.local_engine import LocalEngine
from hopscope.config import Config
from hopscope.eval.evaluation import ask
from hopscope.runtime.call_log import serialize_call
from hopscope.runtime.program_io import Program, load_program
from hopscope.runtime.session import get_current_config
from hopscope.runtime.trained_models import attach_trained_models


class PromptTrace(TypedDict):
    """One model call of a program.

    Attributes:
        predictor: The name of the predictor in its program.
        messages: The `[role, text]` turns, with `[image]` for each image.
        text: The prompt as the chat template renders it. Only on the local engine.
        constraint: The regex that constrained the output. Only on the local engine.
        reasoning: What a reasoning model wrote before its output.
    """

    predictor: str | None
    model: str
    messages: list[list[str]] | str | None
    text: str | None
    constraint: str | None
    reasoning: str | None
    output: str | None


def prompts(image: Any, question: str, program: Program = "direct", config: Config | None = None) -> list[PromptTrace]:
    """List the model calls that a program makes to answer one question.

    The program is run, because its later prompts contain earlier responses.

    Args:
        image: The question's image, as for `ask`.
        question: The question.
        program: A built-in program's name, a file, or a module.
        config: The config, or None for the current one.

    Returns:
        The calls in order.
    """
    module = attach_trained_models(load_program(program), config or get_current_config())
    _, traces = trace_prompts(module, lambda: ask(image, question, module, config))
    return traces


def trace_prompts(module: dspy.Module, run: Callable[[], dspy.Prediction]) -> tuple[dspy.Prediction, list[PromptTrace]]:
    """Call a function, and trace the model calls that it makes.

    Args:
        module: The program whose predictor names label the calls.
        run: A function that calls `module`.

    Returns:
        The result of `run`, and the calls in order.
    """
    with record_calls() as log, record_external_calls():
        prediction = run()
    predictor_names = {id(predictor): name for name, predictor in module.named_predictors()}
    return prediction, [_build_trace(call, predictor_names.get(id(call.predictor))) for call in log.calls]


def _build_trace(call: CallRecord, predictor_name: str | None) -> PromptTrace:
    entry = serialize_call(call)
    text = None
    constraint = None
    if isinstance(call.engine, LocalEngine) and isinstance(call.request, Request):
        text = call.engine.render_prompt(call.request)
        constraint = (call.request.config.extensions or {}).get("regex")
    return PromptTrace(
        predictor=predictor_name,
        model=call.model,
        messages=entry["prompt"],
        text=text,
        constraint=constraint,
        reasoning=entry.get("reasoning"),
        output=entry["output"],
    )
