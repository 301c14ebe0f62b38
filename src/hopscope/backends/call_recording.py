"""Record the model calls that a program makes, and what its guides did, for runs, tuning and prompt inspection.

Engines and the adapter write to every `CallLog` that `record_calls` has opened in the current context. A DSPy callback
is used only for an LM without a hopscope engine, because callbacks double DSPy's overhead on each module call.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import dspy
from dspy.lm15 import Request, Response
from dspy.utils.callback import BaseCallback

from hopscope.backends.cost_meter import validate_no_cost_limit
from hopscope.backends.dry_run import get_dry_run
from hopscope.backends.generation import ChatTurn, Completion
from hopscope.errors import ModelError

GuideOutcome = Literal["narrowed", "forced", "skipped"]


@dataclass
class CallRecord:
    """One model call.

    Attributes:
        request: The request with its system prompt, or the text that was passed to an external LM.
        model: The LM's name.
        engine: The hopscope engine that took the call, or None for an external LM.
        predictor: The predictor that made the call, if one did.
        sent_turns: The chat as the engine sent it, with any text that the back end added. Empty for an external LM.
        response: The response, or an external LM's list of outputs. None if the call raised an exception.
        completion: The engine's result, with its reasoning, cost and token counts. None for an external LM.
    """

    request: Request | str | None
    model: str
    engine: object | None = None
    predictor: dspy.Predict | None = None
    sent_turns: tuple[ChatTurn, ...] = ()
    response: Response | list[Any] | None = None
    completion: Completion | None = None


class GuideRecord(NamedTuple):
    """The effect of a guide on one predictor call.

    Attributes:
        predictor_name: The class and attribute that hold the predictor, such as `Caption.predict`.
        outcome: "narrowed" if the guide constrained the completion, "forced" if it left one completion and no model
            was called, or "skipped".
        reason: The reason why the guide was skipped.
    """

    predictor_name: str
    outcome: GuideOutcome
    reason: str | None = None


class FirstTokenDistribution(NamedTuple):
    """The inputs of a predictor call, and the probability of each likely first token of its last output.

    The tokens are in lower case. A token that is an option letter is replaced by the text of its choice.
    """

    inputs: dict[str, Any]
    tokens: dict[str, float]


@dataclass
class CallLog:
    """All that was recorded inside one `record_calls` block, in call order."""

    includes_first_tokens: bool = False
    calls: list[CallRecord] = field(default_factory=list)
    guides: list[GuideRecord] = field(default_factory=list)
    first_token_distributions: list[FirstTokenDistribution] = field(default_factory=list)


@contextmanager
def record_calls(*, first_tokens: bool = False) -> Iterator[CallLog]:
    """Record each call to a hopscope engine, and each call that the adapter makes to an external LM.

    Args:
        first_tokens: Whether to also request the first-token distribution of each predictor's last output. This
            changes no completion.

    Yields:
        The log, which fills as calls are made. An enclosing block's log receives the same records.
    """
    log = CallLog(includes_first_tokens=first_tokens)
    with dspy.context(call_logs=(*_get_open_logs(), log)):
        yield log


def record_external_calls() -> AbstractContextManager[None]:
    """Return a context in which the open logs also receive the calls to any LM without a hopscope engine."""
    callbacks = dspy.settings.callbacks
    if any(isinstance(callback, _ExternalCallRecorder) for callback in callbacks):
        return nullcontext()
    return dspy.context(callbacks=[*callbacks, _ExternalCallRecorder()])


def validate_external_lm(model: str) -> None:
    """Raise `ModelError` if a cost limit or a dry run is in effect, since neither controls the external LM `model`."""
    reason = f"{model} is a plain dspy.LM; name it in the config, or build it with hopscope.language_model"
    if get_dry_run():
        raise ModelError(f"a dry run can't simulate the call: {reason}")
    validate_no_cost_limit(reason)


def record_call(request: Request | str | None, model: str, engine: object | None = None) -> CallRecord:
    """Add a call that is about to be made to the open logs.

    Args:
        request: The request or prompt text.
        model: The LM's name.
        engine: The hopscope engine that takes the call.

    Returns:
        The record, whose `sent_turns`, `response` and `completion` the caller sets.
    """
    call = CallRecord(request, model, engine, _get_calling_predictor())
    for log in _get_open_logs():
        log.calls.append(call)
    return call


def record_guide(outcome: GuideOutcome, reason: str | None = None) -> None:
    """Add the effect of the calling predictor's guide to the open logs.

    Args:
        outcome: The effect, as in `GuideRecord`.
        reason: For "skipped", a phrase that says why.
    """
    for log in _get_open_logs():
        log.guides.append(GuideRecord(_get_predictor_name(), outcome, reason))


def record_guide_skipped(reason: str) -> None:
    """Record that the calling predictor has a guide and did not apply it.

    Args:
        reason: A phrase that says why. Runs count the calls of each distinct reason.
    """
    record_guide("skipped", reason)


def is_recording_first_tokens() -> bool:
    """Return whether an open log asks for first-token distributions."""
    return any(log.includes_first_tokens for log in _get_open_logs())


def record_first_token_distribution(distribution: FirstTokenDistribution) -> None:
    """Add a distribution to the open logs that ask for them."""
    for log in _get_open_logs():
        if log.includes_first_tokens:
            log.first_token_distributions.append(distribution)


def _get_open_logs() -> tuple[CallLog, ...]:
    return dspy.settings.get("call_logs", ())


def _get_module_stack() -> list[dspy.Module]:
    """Return the DSPy modules whose calls are in progress, outermost first."""
    return dspy.settings.get("caller_modules") or []


def _get_calling_predictor() -> dspy.Predict | None:
    modules = _get_module_stack()
    return modules[-1] if modules and isinstance(modules[-1], dspy.Predict) else None


def _get_predictor_name() -> str:
    """Name the calling predictor by its owner, so that the name is the same in every program that contains it."""
    predictor = _get_calling_predictor()
    if predictor is None:
        return "unknown predictor"
    for owner in reversed(_get_module_stack()[:-1]):
        for attribute, value in vars(owner).items():
            if value is predictor:
                return f"{type(owner).__name__}.{attribute}"
    return predictor.signature.signature


class _ExternalCallRecorder(BaseCallback):
    """Records the calls of LMs whose engine does not record them itself."""

    def __init__(self) -> None:
        self._pending_calls: dict[str, CallRecord] = {}

    def on_lm_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        if not getattr(getattr(instance, "engine", None), "records_calls", False):
            self._pending_calls[call_id] = record_call(inputs.get("prompt"), instance.model)

    def on_lm_end(self, call_id: str, outputs: Any, exception: Exception | None = None) -> None:
        if call_id in self._pending_calls:
            self._pending_calls.pop(call_id).response = outputs
