"""`RerankedProgram`: wrap any program so that a fitted `AnswerReranker` selects its final answer."""

from collections.abc import Mapping, Sequence
from typing import Any

import dspy

from hopscope.backends.base import LOGPROBS, Engine
from hopscope.backends.call_recording import FirstTokenDistribution, record_calls
from hopscope.backends.disk_cache import compute_fingerprint
from hopscope.errors import InputError
from hopscope.predict.image_similarity import build_image_group
from hopscope.predict.method import Method
from hopscope.predict.reranker import AnswerReranker, RerankerInput

_IMAGE_KEY_LENGTH = 8


class RerankedProgram(Method):
    """A program followed by a reranker that `optimize` fitted. It makes no language model call of its own.

    If the reranker changes the answer, `model_answer` keeps the program's. It needs log-probabilities.
    """

    def __init__(self, program: dspy.Module, reranker: AnswerReranker) -> None:
        super().__init__()
        self.program = program
        self.reranker = reranker

    def forward(self, **inputs: Any) -> dspy.Prediction:
        """Run the program on `inputs`, and rerank its answer. Raise `ModelError` if its model has no logprobs."""
        with record_calls(first_tokens=True) as log:
            prediction = self.program(**inputs)
        if log.calls and not any(distribution.tokens for distribution in log.first_token_distributions):
            engine = log.calls[-1].engine
            if isinstance(engine, Engine):
                engine.require_capabilities({LOGPROBS}, "the answer reranker")
        reranker_input = build_reranker_input(inputs, prediction, log.first_token_distributions)
        return rerank_prediction(prediction, self.reranker, reranker_input)

    def dump_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Raise `InputError`, since DSPy's state has no place for the reranker."""
        raise InputError("DSPy's own save would lose the answer reranker; use hopscope.save_program")


def strip_reranker(module: dspy.Module) -> dspy.Module:
    """Return the program inside a `RerankedProgram`, or any other module as it is."""
    return module.program if isinstance(module, RerankedProgram) else module


def rerank_prediction(
    prediction: dspy.Prediction, reranker: AnswerReranker, reranker_input: RerankerInput | None
) -> dspy.Prediction:
    """Apply a reranker to a prediction.

    Args:
        prediction: The program's prediction.
        reranker: The fitted reranker.
        reranker_input: The result of `build_reranker_input` for that prediction.

    Returns:
        `prediction` itself if the answer is unchanged; otherwise a copy with `answer`, `logprob` and `model_answer`.
    """
    if reranker_input is None:
        return prediction
    answer, logprob = reranker.select_answer(reranker_input)
    if answer == reranker_input.answer:
        return prediction
    fields = {name: value for name, value in prediction.items() if name != "answer"}
    return dspy.Prediction(**fields | {"model_answer": reranker_input.answer, "logprob": logprob, "answer": answer})


def build_reranker_input(
    inputs: Mapping[str, Any], prediction: Any, distributions: Sequence[FirstTokenDistribution]
) -> RerankerInput | None:
    """Collect what the reranker needs from one run of a program.

    Args:
        inputs: The program's inputs.
        prediction: The program's return value.
        distributions: Those of the program's predictor calls. The last call on this question is used, or else the
            last call.

    Returns:
        None if the answer is not text, or the model reported no log-probabilities.
    """
    answer = prediction.get("answer") if isinstance(prediction, dspy.Example) else None
    distributions = [distribution for distribution in distributions if distribution.tokens]
    if not (isinstance(answer, str) and distributions):
        return None
    question = get_question_text(inputs)
    same_question = [
        distribution
        for distribution in distributions
        if any(isinstance(value, str) and value == question for value in distribution.inputs.values())
    ]
    return RerankerInput(
        question=question,
        image=compute_image_key(inputs),
        answer=answer,
        logprob=prediction.get("logprob"),
        first_token_probabilities=(same_question or distributions)[-1].tokens,
        choices=inputs.get("choices") or (),
        images=build_image_group(inputs.values()),
    )


def get_question_text(inputs: Mapping[str, Any]) -> str:
    """Return the `question` input, or else all text inputs joined by spaces."""
    return str(inputs.get("question") or " ".join(value for value in inputs.values() if isinstance(value, str)))


def compute_image_key(inputs: Mapping[str, Any]) -> str:
    """Return a short hash of the images in `inputs` or, if there are none, of the question."""
    digests = [image.digest for image in build_image_group(inputs.values())]
    return compute_fingerprint(digests or get_question_text(inputs).lower().split())[:_IMAGE_KEY_LENGTH]
