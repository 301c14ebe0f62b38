"""The registry of built-in programs by name, and checks of what a program can be used for."""

import inspect

import dspy

from hopscope.errors import InputError
from hopscope.heuristics.best.program import Best
from hopscope.predict.reranked_program import strip_reranker
from hopscope.programs.answer_judge import JudgeAnswer
from hopscope.programs.apcot import ApCoT
from hopscope.programs.checker import Checker
from hopscope.programs.cot import CoT
from hopscope.programs.decompose import Decompose
from hopscope.programs.direct import Direct
from hopscope.programs.expansion import ExpandQuestion
from hopscope.programs.ktprompt import KtAnswer, KtPrompt
from hopscope.programs.multistepgen import MultiStepGen
from hopscope.programs.step_writer import WriteSteps

BUILT_IN_PROGRAMS: dict[str, type[dspy.Module]] = {
    "direct": Direct,
    "best": Best,
    "cot": CoT,
    "apcot": ApCoT,
    "ktprompt": KtAnswer,
    "decompose": Decompose,
    "multistepgen": MultiStepGen,
    "expand": ExpandQuestion,
    "judge": JudgeAnswer,
    "checker": Checker,
    "steps": WriteSteps,
}


def get_program_name(module: dspy.Module) -> str:
    """Return a built-in program's registered name, or the class name of any other. A reranker is ignored."""
    module_class = type(strip_reranker(module))
    for name, built_in_class in BUILT_IN_PROGRAMS.items():
        if module_class is built_in_class:
            return name
    return module_class.__name__


def accepts_argument(module: dspy.Module, argument: str) -> bool:
    """Return whether the module's `forward` has the parameter `argument`, or takes arbitrary keyword arguments."""
    parameters = inspect.signature(type(strip_reranker(module)).forward).parameters.values()
    return any(parameter.name == argument or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def validate_answering_program(module: dspy.Module, multiple_choice: bool) -> None:
    """Check that a program answers questions.

    Args:
        module: The program.
        multiple_choice: Whether the questions have choices.

    Raises:
        InputError: If it is a built-in with another purpose, or cannot receive the choices.
    """
    if isinstance(module, MultiStepGen | ExpandQuestion | WriteSteps):
        raise InputError(f"{get_program_name(module)} writes questions, and answers none")
    if isinstance(module, JudgeAnswer):
        raise InputError("the judge scores answers, and gives none; use it as --metric")
    if isinstance(module, KtPrompt):
        raise InputError("a KtPrompt finds paths, and answers no question; use it as --state in analyze")
    if multiple_choice and not accepts_argument(module, "choices"):
        raise InputError(f"{get_program_name(module)}'s forward needs a `choices` argument for multiple choice")
