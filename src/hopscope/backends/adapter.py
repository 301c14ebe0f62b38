"""The DSPy adapter, which fills each output field of a signature with one regex-constrained model call."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import dspy
from dspy.adapters.base import Prompt
from dspy.lm15 import Config, Message, Request, Response

from hopscope.backends.automaton import compile_regex
from hopscope.backends.base import Engine, ResponseMetadata
from hopscope.backends.call_recording import (
    FirstTokenDistribution,
    is_recording_first_tokens,
    record_external_calls,
    record_first_token_distribution,
    record_guide,
    record_guide_skipped,
    validate_external_lm,
)
from hopscope.backends.disk_cache import compute_fingerprint
from hopscope.backends.generation import MAX_TOP_LOGPROBS, RequestExtensions
from hopscope.backends.prompt_formatter import PromptFormatter, get_formatter
from hopscope.backends.prompt_options import DEFAULT_PROMPT_OPTIONS, PromptOptions
from hopscope.backends.schema_forms import find_tools, get_field_validator
from hopscope.config import GuideSetting
from hopscope.errors import ModelError, RequestError
from hopscope.signatures.answer_trigger import apply_answer_trigger
from hopscope.signatures.choices import MultipleChoiceForm
from hopscope.signatures.forms import FieldValues, Form, ShortAnswerForm, UnconstrainedForm

MAX_GUIDED_PARAMETERS = 2_000_000_000  # the guides were measured to help models up to this size
_OPTION_MARGIN_TOKENS = 2  # a leading space and a terminator


class _PredictorCall(NamedTuple):
    """What all output fields of one candidate share. `options` has the LM's and the predictor's call settings."""

    lm: dspy.BaseLM
    signature: type[dspy.Signature]
    formatter: PromptFormatter
    messages: Sequence[Message]
    inputs: FieldValues
    options: dict[str, Any]


class ConstrainedAdapter(dspy.Adapter):
    """Builds short prompts, and constrains each output to its type.

    Each output field is a separate call that continues the response so far. The engine has cached that prefix, so
    this costs little, and a long rationale can't use up the answer's token budget. Predictions gain `logprob`: the
    log-probability of `answer`, or else of the last output, among the completions that its type allows. It is None if
    a server reports none.

    A `dspy.LM` without a hopscope engine is called through `dspy.JSONAdapter`.

    Args:
        roles: The config's other models, for predictors that name a role.
        guide: The models for which a predictor's guide is applied. A guided prediction has `guidance`: "narrowed",
            or "forced" if the guide left one completion and no model was called.
    """

    def __init__(self, roles: Mapping[str, dspy.LM] | None = None, guide: GuideSetting = "auto") -> None:
        super().__init__()
        self.roles = dict(roles or {})
        self.guide = guide

    def allows_guides(self, lm: dspy.BaseLM) -> bool:
        """Return whether the `guide` setting applies guides to this LM's calls."""
        return self.get_guide_skip_reason(lm) is None

    def get_guide_skip_reason(self, lm: dspy.BaseLM) -> str | None:
        """Explain why guides are not applied to an LM's calls.

        Args:
            lm: The LM that takes the calls. Under `guide=auto` only its model matters, and not its back end.

        Returns:
            The reason as a phrase, or None if guides are applied.
        """
        if self.guide == "off":
            return "guide=off"
        engine = get_engine(lm)
        if engine is None:
            return "the LM is not on a hopscope back end"
        if self.guide == "on":
            return None
        parameter_count = engine.get_parameter_count()
        if parameter_count is None:
            return "guide=auto, and the model's parameter count is unknown"
        if parameter_count > MAX_GUIDED_PARAMETERS:
            return f"guide=auto, and the model has more than {MAX_GUIDED_PARAMETERS:,} parameters"
        return None

    def __call__(
        self,
        lm: dspy.BaseLM,
        lm_kwargs: dict[str, Any],
        signature: type[dspy.Signature],
        demos: list[dict[str, Any]],
        inputs: dict[str, Any],
    ) -> list[dict[str, Any]]:
        """Run one predictor call.

        Args:
            lm: The model.
            lm_kwargs: The predictor's call settings, which override the LM's.
            signature: The predictor's signature.
            demos: Examples to show. One that leaks the answer to `inputs` is left out.
            inputs: The input values.

        Returns:
            The output values of each of the `n` candidates.

        Raises:
            ModelError: The engine lacks a capability that the signature needs, or there are `PromptOptions` and the
                LM has no engine.
            RequestError: The model's response is not a valid answer.
            dspy.AdapterParseError: A value breaks a rule that no regex expresses, such as a pydantic validator.
        """
        engine = get_engine(lm)
        signature = apply_answer_trigger(signature, engine.defaults.answer_trigger if engine else None)
        formatter = get_formatter(signature)
        options = {key: value for key, value in (lm.kwargs | lm_kwargs).items() if value is not None}
        prompt_options = PromptOptions.from_call_settings(options)
        if engine is None:
            validate_external_lm(lm.model)
            for name in PromptOptions.model_fields.keys() & options.keys():
                raise ModelError(f"the program sets `{name}`, but {lm.model} is not on a hopscope back end")
            shown_demos = demos and formatter.filter_leaking_demos(demos, inputs)
            with record_external_calls():
                return dspy.JSONAdapter()(lm, lm_kwargs, signature, shown_demos, inputs)
        engine.require_capabilities(formatter.required_capabilities, f"The call {signature.signature}")
        inputs = _apply_tool_choice(inputs, options)
        may_see_own_example = options.get("may_see_own_example", False)
        messages = self.format(signature, demos, inputs, may_see_own_example, prompt_options).messages
        options["image_size"] = prompt_options.image_size
        candidates = []
        for index in range(options.get("n", 1)):
            candidate_options = options | {"seed": _derive_seed(options, index)}
            call = _PredictorCall(lm, signature, formatter, messages, inputs, candidate_options)
            candidates.append(self._generate_outputs(call))
        return candidates

    async def acall(self, *args: Any, **kwargs: Any) -> list[dict[str, Any]]:
        """Run `__call__` in a thread."""
        return await asyncio.to_thread(self, *args, **kwargs)

    def format(
        self,
        signature: type[dspy.Signature],
        demos: list[Any],
        inputs: FieldValues,
        may_see_own_example: bool = False,
        prompt_options: PromptOptions = DEFAULT_PROMPT_OPTIONS,
    ) -> Prompt:
        """Build the prompt of a call. The engine adds the role's system prompt to it.

        Args:
            signature: The predictor's signature.
            demos: Examples to show.
            inputs: The input values.
            may_see_own_example: Whether to also show a demo whose inputs match `inputs`.
            prompt_options: The prompt's layout.

        Returns:
            The chat messages.
        """
        formatter = get_formatter(signature)
        shown_demos = demos if may_see_own_example or not demos else formatter.filter_leaking_demos(demos, inputs)
        return Prompt(messages=formatter.build_messages(shown_demos, inputs, prompt_options))

    def _generate_outputs(self, call: _PredictorCall) -> dict[str, Any]:
        values: dict[str, Any] = {}
        logprobs: dict[str, float | None] = {}
        response_lines: list[str] = []
        forms = call.formatter.resolve_forms(call.inputs)
        last_name = list(forms)[-1]
        for name, form in forms.items():
            is_last = name == last_name
            guide_pattern = call.options.get("guided_pattern") if is_last else None
            forced_text = compile_regex(guide_pattern).find_only_match() if guide_pattern else None
            if forced_text:
                record_guide("forced")
                values["guidance"] = "forced"
                values[name] = form.read(forced_text, call.inputs)
                logprobs[name] = 0.0
                continue
            if guide_pattern and self.guide == "auto" and not call.lm.engine.can_enforce(guide_pattern):
                record_guide_skipped("guide=auto, and the server can't enforce the guide's pattern")
                guide_pattern = None
            elif guide_pattern:
                record_guide("narrowed")
                values["guidance"] = "narrowed"

            line_prefix = f"{call.formatter.get_output_label(name)} {form.lead}".strip()
            regex = _build_regex(call, form, guide_pattern, has_prefix=bool(line_prefix))
            records_first_token = is_last and is_recording_first_tokens() and not _is_long_text(form)
            config = _build_config(call, form, regex, records_first_token)
            response = _request_output(call, name, "\n".join([*response_lines, line_prefix]), config)
            metadata: ResponseMetadata = response.provider_data
            values[name] = self._parse_output(call, name, form, response.text)
            logprobs[name] = metadata["logprob"]
            if form.needs_odds:
                values["probabilities"] = metadata["probabilities"]
            if records_first_token:
                _record_first_token(form, call.inputs, metadata["first_token_probabilities"])
            response_lines.append((line_prefix + response.text).strip())
        return {"logprob": logprobs.get("answer", logprobs[last_name])} | values

    def _parse_output(self, call: _PredictorCall, name: str, form: Form, text: str) -> Any:
        try:
            value = form.read(form.lead + text, call.inputs)
            return get_field_validator(call.formatter.outputs[name]).validate_python(value)
        except ValueError as error:
            raise dspy.AdapterParseError(type(self).__name__, call.signature, text, str(error)) from error


def get_engine(lm: dspy.BaseLM | None) -> Engine | None:
    """Return an LM's hopscope engine, or None if it has none."""
    engine = getattr(lm, "engine", None)
    return engine if isinstance(engine, Engine) else None


def is_small_lm(lm: dspy.BaseLM | None) -> bool:
    """Return whether an LM is known to have at most `MAX_GUIDED_PARAMETERS` parameters."""
    engine = get_engine(lm)
    parameter_count = engine.get_parameter_count() if engine else None
    return parameter_count is not None and parameter_count <= MAX_GUIDED_PARAMETERS


def get_role_model(role: str) -> dspy.BaseLM:
    """Return the LM that the config assigns to `role`, or else DSPy's current LM."""
    return _get_roles().get(role) or dspy.settings.lm


def get_trained_model(model: dspy.LM | str) -> dspy.LM:
    """Resolve a fine-tuned model, for which no other model can substitute.

    Args:
        model: The LM, or the name of its role in the config.

    Returns:
        The LM.

    Raises:
        ModelError: The config does not set that role.
    """
    if not isinstance(model, str):
        return model
    if model not in _get_roles():
        raise ModelError(f"the program uses a trained model, so the config needs {model}.model")
    return _get_roles()[model]


def _get_roles() -> dict[str, dspy.LM]:
    adapter = dspy.settings.adapter
    return adapter.roles if isinstance(adapter, ConstrainedAdapter) else {}


def _build_regex(call: _PredictorCall, form: Form, guide_pattern: str | None, has_prefix: bool) -> str | None:
    """Return the constraint of one output, or None to request unconstrained text."""
    if isinstance(form, UnconstrainedForm) and not guide_pattern:
        return None
    regex = (" " if has_prefix else " ?") + (guide_pattern or form.pattern(call.inputs))
    # Without enforcement, the pattern would only reject responses such as "(B) cat", which an extractor can read.
    if isinstance(form, MultipleChoiceForm) and not guide_pattern and not call.lm.engine.can_enforce(regex):
        return None
    return regex


def _build_config(call: _PredictorCall, form: Form, regex: str | None, needs_alternatives: bool) -> Config:
    options = list(form.possible_replies(call.inputs))
    # A token has at least one byte, so this budget fits the longest option with any tokenizer.
    option_tokens = max((len(option.encode(errors="replace")) + _OPTION_MARGIN_TOKENS for option in options), default=0)
    extensions = RequestExtensions(
        regex=regex,
        schema=form.json_schema(call.inputs),
        description=form.description(),
        options=options,
        needs_probabilities=form.needs_odds,
        allows_truncation=form.may_be_cut or "max_tokens" in call.options,  # a caller who sets a limit accepts it
        reasoning_effort=call.options.get("reasoning_effort"),
    )
    if call.options["image_size"]:
        extensions["image_size"] = call.options["image_size"]
    return Config(
        max_tokens=max(call.options.get("max_tokens", form.max_tokens), option_tokens),
        logprobs=MAX_TOP_LOGPROBS if needs_alternatives else None,
        extensions=extensions,
        **{key: call.options.get(key) for key in ("temperature", "top_p", "top_k", "seed")},
    )


def _request_output(call: _PredictorCall, name: str, prefill: str, config: Config) -> Response:
    messages = (*call.messages, Message.assistant(prefill)) if prefill else tuple(call.messages)
    # Engines do not stream, so `dspy.streamify` yields only status messages and the prediction.
    with dspy.context(send_stream=None) if dspy.settings.send_stream else nullcontext():
        response = call.lm(Request(model=call.lm.model, messages=messages, config=config))
    error = response.provider_data["error"]
    if error:
        outcome = f"responded {response.text[:80]!r}" if response.text else "gave no response"
        raise RequestError(f"{call.lm.engine.name} {outcome} for {name}: {error}")
    return response


def _is_long_text(form: Form) -> bool:
    """Return whether the form holds text such as a rationale, whose first token says nothing about the answer."""
    return form.may_be_cut and not isinstance(form, MultipleChoiceForm | ShortAnswerForm)


def _record_first_token(form: Form, inputs: FieldValues, probabilities: dict[str, float]) -> None:
    """Record the first token's distribution, with each option letter replaced by the text of its choice."""
    if isinstance(form, MultipleChoiceForm):
        texts = {response.lower(): choice.strip().lower() for response, choice in form.map_responses(inputs).items()}
        merged: dict[str, float] = {}
        for token, probability in probabilities.items():
            key = texts.get(token) or token
            merged[key] = merged.get(key, 0.0) + probability
        probabilities = merged
    record_first_token_distribution(FirstTokenDistribution(dict(inputs), probabilities))


def _derive_seed(options: dict[str, Any], candidate_index: int) -> int | None:
    """Seed a call that sets `seed` or `rollout_id`. The sampling scope seeds any other, so that it is independent."""
    if options.get("cache") is False or not options.keys() & {"seed", "rollout_id"}:
        return None
    return int(compute_fingerprint(options.get("seed"), str(options.get("rollout_id")), candidate_index)[:12], 16)


def _apply_tool_choice(inputs: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """Keep only the tool that `tool_choice` requires, as `dspy.ReAct` does in its last step."""
    match options.get("tool_choice"):
        case {"function": {"name": tool_name}}:
            return inputs | {"tools": [tool for tool in find_tools(inputs) if tool.name == tool_name]}
    return inputs
