"""`Predictor`: a `dspy.Predict` with a model role, demo retrieval and a guide. The built-in programs use it."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import dspy

from hopscope.backends.adapter import ConstrainedAdapter, get_engine, get_role_model
from hopscope.backends.call_recording import record_guide_skipped
from hopscope.data.image_file import is_image_field
from hopscope.errors import InputError
from hopscope.predict.demo_pool import Demo, DemoPool, RetrievalKind
from hopscope.predict.guide import DemoConflict, Guide, find_demo_conflicts

logger = logging.getLogger(__name__)
_IS_SCORING = ContextVar("is_scoring", default=False)
_DSPY_CALL_ARGUMENTS = ("config", "demos", "lm", "signature")


class _PromptState(NamedTuple):
    """The parts of a predictor's prompt that a user or an optimizer can edit."""

    instructions: str
    demos: list[dict[str, Any]]
    pool: DemoPool | None


class Predictor(dspy.Predict):
    """A `dspy.Predict` that can name its model's role, retrieve demos for each call, and apply a guide.

    Each call of a predictor with a guide records whether the guide was applied, and if not, why.

    Args:
        signature: A DSPy signature, or its string form.
        role: Which of the config's models takes the call. The predictor's own `lm` takes precedence.
        demos: Examples for every call. An optimizer may replace them.
        nearest: A pool of further examples. Those retrieved for a call are shown after `demos`.
        guide: Rules that constrain the last output, if the config's `guide` setting allows it for the model.
        **config: Call settings, as for `dspy.Predict`.
    """

    def __init__(
        self,
        signature: type[dspy.Signature],
        *,
        role: str = "vlm",
        demos: list[Any] | None = None,
        nearest: DemoPool | None = None,
        guide: Guide | None = None,
        **config: Any,
    ) -> None:
        super().__init__(signature, **config)
        self.role = role
        self.demos = demos or []
        self.nearest = nearest
        self.guide = guide
        self.original_nearest = nearest
        self.original_guide = guide
        self._original_prompt = self._get_prompt_state()
        self._has_warned_about_edit = False
        self._has_warned_about_demo = False

    def resolve_lm(self) -> dspy.BaseLM:
        """Return the predictor's own LM, or else that of its role."""
        return self.lm or get_role_model(self.role)

    def is_guided(self, lm: dspy.BaseLM) -> bool:
        """Return whether the predictor has a guide that the config allows for `lm`. A call may still skip it."""
        return self.guide is not None and _get_config_skip_reason(lm) is None

    def get_custom_demos(self) -> list[Demo]:
        """Return the fixed and pooled demos, except those with which a predictor of the `llm` role was constructed."""
        demos = [*self.demos, *_get_pool_demos(self.nearest)]
        if self.role != "llm":
            return demos
        original_demos = [*self._original_prompt.demos, *_get_pool_demos(self._original_prompt.pool)]
        original_keys = set(map(_get_demo_key, original_demos))
        return [demo for demo in demos if _get_demo_key(demo) not in original_keys]

    def dump_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return DSPy's state of the predictor, or raise `InputError` if that would lose a pool added later."""
        if self.nearest and not self.original_nearest:
            raise InputError("DSPy's own save would lose the pool of nearest examples; use hopscope.save_program")
        return super().dump_state(*args, **kwargs)

    def forward(self, **inputs: Any) -> dspy.Prediction:
        """Call the model with the retrieved demos and the guide's pattern."""
        prediction = super().forward(**self._build_call_arguments(inputs))
        self._warn_if_edit_is_ineffective(prediction)
        return prediction

    async def aforward(self, **inputs: Any) -> dspy.Prediction:
        """Run `forward` asynchronously."""
        prediction = await super().aforward(**self._build_call_arguments(inputs))
        self._warn_if_edit_is_ineffective(prediction)
        return prediction

    def _build_call_arguments(self, inputs: dict[str, Any]) -> dict[str, Any]:
        lm = inputs.get("lm") or self.resolve_lm()
        config = dict(inputs.get("config", {}))
        fixed_demos = list(inputs.get("demos", self.demos))
        field_values = {name: value for name, value in inputs.items() if name not in _DSPY_CALL_ARGUMENTS}
        retrieved_demos = self.nearest.retrieve_demos(field_values) if self.nearest else []
        pattern = self._select_guide_pattern(lm, inputs, fixed_demos, retrieved_demos)
        if pattern:
            config["guided_pattern"] = pattern
        uses_hopscope_engine = isinstance(dspy.settings.adapter, ConstrainedAdapter) and get_engine(lm)
        if self.role == "llm" and uses_hopscope_engine and not _IS_SCORING.get():
            config["may_see_own_example"] = True  # a user may add a demo to correct the output for this very input
        return inputs | {"lm": lm, "demos": [*fixed_demos, *retrieved_demos], "config": config}

    def _select_guide_pattern(
        self, lm: dspy.BaseLM, inputs: dict[str, Any], fixed_demos: list[Demo], retrieved_demos: list[Demo]
    ) -> str | None:
        """Return the guide's pattern for this call, or record why there is none. The adapter records its use."""
        if self.guide is None:
            return None
        skip_reason = _get_config_skip_reason(lm)
        if skip_reason:
            record_guide_skipped(skip_reason)
            return None
        pattern = self.guide.pattern(inputs)
        if not pattern:
            record_guide_skipped("the guide has no rule for this input")
            return None
        conflicts = find_demo_conflicts(self.guide, self.signature, inputs, fixed_demos, retrieved_demos)
        if conflicts:
            self._report_conflicts(conflicts)
            return None
        return pattern

    def _report_conflicts(self, conflicts: list[DemoConflict]) -> None:
        """Record the first conflict with a user's demo, and warn about it once for each predictor."""
        pool = self.original_nearest
        built_in_demos = pool.demos if pool and pool.is_built_in else ()
        conflict = next((conflict for conflict in conflicts if dict(conflict.demo) not in built_in_demos), None)
        if conflict is None:
            record_guide_skipped("the built-in demos for this input contradict the guide")
            return
        record_guide_skipped(conflict.reason)
        if not self._has_warned_about_demo:
            self._has_warned_about_demo = True
            logger.warning(
                "%s is not applied to %s: %s; edit or remove that demo to restore the guide",
                type(self.guide).__name__,
                self.signature.signature,
                conflict.reason,
            )

    def _warn_if_edit_is_ineffective(self, prediction: dspy.Prediction) -> None:
        if prediction.get("guidance") != "forced" or self._has_warned_about_edit:
            return
        if self._get_prompt_state() != self._original_prompt:
            self._has_warned_about_edit = True
            logger.warning(
                "the prompt of %s was edited, but for some inputs its guide allows only one completion, which the edit "
                "can't change; to let the model decide, use --set guide=off",
                self.signature.signature,
            )

    def _get_prompt_state(self) -> _PromptState:
        return _PromptState(self.signature.instructions, [dict(demo) for demo in self.demos], self.nearest)


@contextmanager
def scoring_mode(is_scored: bool = True) -> Iterator[None]:
    """Hide a demo of the current input from `llm` predictors too, as it always is from the others.

    Args:
        is_scored: Whether the outputs of calls inside the block are scored against gold labels.
    """
    token = _IS_SCORING.set(is_scored)
    try:
        yield
    finally:
        _IS_SCORING.reset(token)


def set_nearest(module: dspy.Module, predictor: dspy.Predict, nearest: DemoPool | None) -> None:
    """Set the demo pool of one of a module's predictors.

    Args:
        module: The program that contains `predictor`.
        predictor: The predictor. A plain `dspy.Predict` is replaced in `module` by an equivalent `Predictor`.
        nearest: The pool, or None to remove it.
    """
    if isinstance(predictor, Predictor):
        predictor.nearest = nearest
    elif nearest:
        replacement = convert_to_predictor(predictor)
        replacement.nearest = nearest
        for _, submodule in module.named_sub_modules():
            if not isinstance(submodule, dspy.Predict):
                submodule.map_named_predictors(lambda current: replacement if current is predictor else current)


def convert_to_predictor(predictor: dspy.Predict) -> Predictor:
    """Return a `Predictor` with the signature, demos, call settings and LM of a plain `dspy.Predict`."""
    converted = Predictor(predictor.signature, demos=predictor.demos, **predictor.config)
    converted.lm = predictor.lm
    return converted


def get_retrieval_fields(signature: type[dspy.Signature], kind: RetrievalKind = "text") -> list[str]:
    """Select the inputs by which demos are compared.

    Args:
        signature: The predictor's signature.
        kind: "text" selects `question`, or else all text inputs. "image" selects the inputs of an image type, and any
            that is named `image`.

    Returns:
        The value for a pool's `by`. It is empty if the signature lacks a field that `kind` needs.
    """
    inputs = signature.input_fields
    image_fields = [name for name, field in inputs.items() if is_image_field(field) or name == "image"]
    text_fields = [name for name, field in inputs.items() if field.annotation is str and name not in image_fields]
    if "question" in inputs:
        text_fields = ["question"]
    if kind == "both":
        return image_fields + text_fields if image_fields and text_fields else []
    return image_fields if kind == "image" else text_fields


def build_sampling_config(seed: int | None) -> dict[str, Any]:
    """Return the call settings for sampling with `seed`, or for greedy decoding if it is None."""
    return {} if seed is None else {"temperature": 1.0, "seed": seed}


def _get_config_skip_reason(lm: dspy.BaseLM) -> str | None:
    adapter = dspy.settings.adapter
    if isinstance(adapter, ConstrainedAdapter):
        return adapter.get_guide_skip_reason(lm)
    return "the DSPy adapter is not hopscope's ConstrainedAdapter"


def _get_pool_demos(pool: DemoPool | None) -> Sequence[Demo]:
    return pool.demos if pool else ()


def _get_demo_key(demo: Demo) -> str:
    return str(dict(demo))
