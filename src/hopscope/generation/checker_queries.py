"""Load the checker program, which validates generated questions, and ask it simple questions."""

import re

import dspy

from hopscope.backends.models import get_shared_engine
from hopscope.config import Config
from hopscope.predict.reranked_program import strip_reranker
from hopscope.programs.checker import Checker
from hopscope.runtime.program_io import Program, load_program
from hopscope.runtime.program_registry import validate_answering_program

_MIN_CHECKER_PARAMETERS = 2_000_000_000  # a 500M model rejects good and bad questions at similar rates
_SENTENCE_END = re.compile(r"[.!](?:\s|$)")


def load_checker(program: Program) -> dspy.Module:
    """Load the program that answers the validation questions.

    Args:
        program: A built-in name, a saved program, `file.py:object`, or a module.

    Returns:
        The module.

    Raises:
        InputError: If it cannot be loaded, or does not answer open questions.
    """
    module = load_program(program)
    validate_answering_program(module, multiple_choice=False)
    return module


def get_fluency_checker(checker: dspy.Module) -> Checker:
    """Select the module that rates fluency.

    Args:
        checker: The result of `load_checker`.

    Returns:
        That program if it is a `Checker`. Any other only answers questions, so a default `Checker` is used.
    """
    program = strip_reranker(checker)
    return program if isinstance(program, Checker) else Checker()


def find_unchecked_reason(checker: dspy.Module, config: Config, has_images: bool) -> str | None:
    """Explain why the checker cannot judge generated questions.

    Args:
        checker: The result of `load_checker`. Any program but a `Checker` chooses its own model, and is trusted.
        config: Names the model of a `Checker`. A model of unknown size is trusted.
        has_images: Whether the graphs' images are available.

    Returns:
        The reason, or None if it can.
    """
    if not has_images:
        return "the checker needs --images"
    program = strip_reranker(checker)
    if not isinstance(program, Checker) or program.look.lm:
        return None
    settings = config.checker or config.vlm
    parameter_count = get_shared_engine(settings, config.engine).get_parameter_count()
    if parameter_count is None or parameter_count >= _MIN_CHECKER_PARAMETERS:
        return None
    return f"{settings.model} is too small to judge them; name your strongest model with --set checker.model=NAME"


def ask_checker(checker: dspy.Module, image: dspy.Image | None, question: str) -> dspy.Prediction:
    """Ask the checker one question, and drop any explanation that follows its answer.

    In "Blue. It is not red." only the first sentence is the answer, and the rest must not be matched as one.

    Args:
        checker: The result of `load_checker`.
        image: The image or crop, or None to ask without one.
        question: The question.

    Returns:
        The first sentence of the response as `answer`, and the response's `logprob`, which may be None.
    """
    prediction = checker(image=image, question=question)
    first_sentence = _SENTENCE_END.split(prediction.answer, maxsplit=1)[0]
    return dspy.Prediction(answer=first_sentence, logprob=prediction.get("logprob"))
