"""Build the entries of `template.json` with the prompt formatter and the request builder that an evaluation uses."""

import base64
import hashlib
import json
from dataclasses import replace

import dspy
from dspy.lm15 import Message, Request, TextPart

from hopscope.backends.client.chat_client import get_reasoning_token_limit
from hopscope.backends.client.image_encoding import ImageResolution
from hopscope.backends.client.json_mode import JsonObject
from hopscope.backends.client.requests import (
    NEUTRAL_SAMPLING_FIELDS,
    ServerCapabilities,
    build_request_body,
    compute_token_limit,
)
from hopscope.backends.generation import GenerationRequest
from hopscope.backends.models import ConfiguredLM
from hopscope.backends.prompt_formatter import get_formatter
from hopscope.backends.prompt_options import PromptOptions
from hopscope.config import ModelSettings
from hopscope.core.prompt import TaskQuestion
from hopscope.data.image_loader import create_probe_image
from hopscope.redaction import redact_secrets
from hopscope.signatures.answer_trigger import apply_answer_trigger
from hopscope.signatures.choices import MultipleChoiceForm
from hopscope.signatures.forms import Form, SentencesForm, ShortAnswerForm, UnconstrainedForm
from hopscope.tuning.export.slots import MARKERS, split_segments


def build_prompt_entry(
    predictor: dspy.Predict, lm: ConfiguredLM, question: TaskQuestion, files: dict[str, bytes]
) -> JsonObject:
    """Build the template of one predictor for one kind of question.

    Args:
        predictor: A predictor with one output.
        lm: Its model. A server is probed, since its capabilities determine the request.
        question: A question of markers.
        files: The export's files by relative path, to which the demos' images are added.

    Returns:
        The entry that `render.build_request` takes.
    """
    prompt_options = PromptOptions.from_call_settings(predictor.config)
    settings = lm.settings.model_copy(update={"image_size": get_image_size(predictor, lm)})
    capabilities = _get_capabilities(lm)
    formatter = get_formatter(apply_answer_trigger(predictor.signature, settings.answer_trigger))
    inputs = MARKERS | {"image": None, "question": question, "choices": list(question.choices or ()) or None}
    (form,) = formatter.resolve_forms(inputs).values()
    is_choice = isinstance(form, MultipleChoiceForm)
    is_unconstrained = isinstance(form, UnconstrainedForm) or (is_choice and capabilities.constraint == "grammar")
    options = {name: value for name, value in predictor.config.items() if value is not None}
    messages = tuple(formatter.build_messages(predictor.demos, inputs, prompt_options))
    request = replace(
        GenerationRequest.from_request(Request(model=lm.model, messages=messages, system=settings.system_prompt)),
        regex=None if is_unconstrained else " ?" + (r"A" if is_choice else form.pattern(inputs)),
        description=form.description(),
        max_tokens=options.get("max_tokens", form.max_tokens),
        allows_truncation=form.may_be_cut or "max_tokens" in options,
        temperature=options.get("temperature", settings.temperature or 0.0),
        top_p=options.get("top_p", 1.0),
        top_k=options.get("top_k"),
    )
    settings = settings.model_copy(
        update={"reasoning_effort": options.get("reasoning_effort", settings.reasoning_effort)}
    )
    token_limit = _compute_limit(request, settings, capabilities)
    body = build_request_body(request, settings, capabilities, token_limit, ImageResolution(settings.image_size))
    *earlier_messages, user_message = body.pop("messages")
    user_text = "".join(map(str, request.turns[-1][1]))
    probe_inputs = inputs | {"image": create_probe_image().source}
    probe_turn = formatter.build_messages(predictor.demos, probe_inputs, prompt_options)[-1]
    longer_request = replace(request, max_tokens=request.max_tokens + 1)
    option_token_limit = {
        "field": capabilities.limit_field,
        "budget": request.max_tokens,
        "factor": _compute_limit(longer_request, settings, capabilities) - token_limit,
    }
    fields = json.loads(redact_secrets(json.dumps(body)))  # `extra_body` may hold a key
    return {
        "request": fields | {"messages": [_extract_images(message, files) for message in earlier_messages]},
        "user_turn": _split_user_turn(user_text, probe_turn),
        "json_instruction": user_message["content"].removeprefix(user_text).removeprefix("\n") or None,
        "image_size": settings.image_size,
        "parser": _get_parser_name(form),
        "choice_spelling": form.spelling if isinstance(form, MultipleChoiceForm) else None,
        "option_token_limit": option_token_limit if is_choice else None,
    }


def get_image_size(predictor: dspy.Predict, lm: ConfiguredLM) -> int | None:
    """Return the `image_size` in the call settings of `predictor`, or else that of `lm`."""
    return PromptOptions.from_call_settings(predictor.config).image_size or lm.settings.image_size


def _split_user_turn(text: str, turn_with_image: Message) -> list[JsonObject]:
    """Split a turn's `text` into segments. If the images do not come first, a segment marks their position."""
    first_part = turn_with_image.parts[0]
    last_part = turn_with_image.parts[-1]
    if not isinstance(first_part, TextPart):
        return split_segments(text)
    text_after = last_part.text if isinstance(last_part, TextPart) else ""
    image_slot = {"text": text.removeprefix(first_part.text).removesuffix(text_after), "is_image_slot": True}
    return [*split_segments(first_part.text), image_slot, *split_segments(text_after)]


def _get_capabilities(lm: ConfiguredLM) -> ServerCapabilities:
    sampling_fields = frozenset({"top_p", "top_k"})
    if lm.settings.backend == "local":
        return ServerCapabilities(sampling_fields=sampling_fields)
    identity = lm.engine.get_identity()
    return ServerCapabilities(
        **{name: identity[name] for name in ("constraint", "temperature", "limit_field")},
        sampling_fields=sampling_fields,
        neutral_sampling=lm.settings.backend in NEUTRAL_SAMPLING_FIELDS,
    )


def _compute_limit(request: GenerationRequest, settings: ModelSettings, capabilities: ServerCapabilities) -> int:
    token_limit = compute_token_limit(request, capabilities)
    if settings.reasoning_effort not in (None, "none") or capabilities.limit_field == "max_completion_tokens":
        token_limit += get_reasoning_token_limit(settings.reasoning_effort)
    return settings.max_tokens or token_limit


def _get_parser_name(form: Form) -> str:
    if isinstance(form, SentencesForm):
        return "sentences"
    return "short_answer" if isinstance(form, ShortAnswerForm) and not form.keeps_final_period else "text"


def _extract_images(message: JsonObject, files: dict[str, bytes]) -> JsonObject:
    """Move the images of a message to `files`, and replace each data URL with the file's relative path."""
    for part in message["content"] if isinstance(message["content"], list) else ():
        if part["type"] == "image_url":
            image_format, _, encoded = part["image_url"]["url"].removeprefix("data:image/").partition(";base64,")
            content = base64.b64decode(encoded)
            path = f"images/{hashlib.sha256(content).hexdigest()[:16]}.{image_format}"
            files[path] = content
            part["image_url"]["url"] = path
    return message
