"""Define the base class of all engines: DSPy's engine interface, role defaults, call recording and response caching."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self, TypedDict, cast

from dspy.lm15 import Message, Request, Response, TextPart, TokenLogprob, TopLogprob, Usage

from hopscope.backends.call_recording import record_call
from hopscope.backends.concurrency import raise_if_stopped
from hopscope.backends.cost_meter import CostTotals, get_cost_meter
from hopscope.backends.disk_cache import DiskCache, compute_fingerprint
from hopscope.backends.dry_run import get_dry_run
from hopscope.backends.generation import ChatTurn, Completion, GenerationRequest, RequestExtensions
from hopscope.backends.logprobs import add_probabilities, compute_first_token_probabilities
from hopscope.backends.response_scope import list_scoped_keys, register_scoped_keys
from hopscope.backends.sampling import assign_seed
from hopscope.errors import ModelError, RequestError

# The capabilities that a program may require, worded for error messages.
LOGPROBS = "log-probabilities"
PREFILL = "a prefilled reply (or a constraint in its place)"


class RoleDefaults(NamedTuple):
    """The config values that apply to every call of a role, on any back end."""

    system_prompt: str | None = None
    reasoning_effort: str | None = None
    temperature: float | None = None
    answer_trigger: str | None = None  # the adapter applies it


class ResponseMetadata(TypedDict):
    """The `provider_data` of an engine's DSPy response: `Completion` fields, and the first token's distribution."""

    truncated: bool
    cached: bool
    cost: float | None
    error: str | None
    logprob: float | None
    probabilities: dict[str, float] | None
    reasoning: str | None
    first_token_probabilities: dict[str, float]


class Engine(ABC):
    """Generates regex-constrained completions from one model. An engine knows nothing about signatures.

    Attributes:
        name: The model's name in messages.
        image_size: The longest edge to which images are scaled, or None if the model's processor decides.
        defaults: The values that `complete` adds to each request.
        has_local_weights: Whether the cache key covers the weights, so that responses of earlier runs are still valid.

    Args:
        response_cache_mb: The size limit of the response cache on disk. 0 disables it.
    """

    records_calls: ClassVar[bool] = True  # read by call_recording, which can't import this class
    is_simulated: ClassVar[bool] = False
    name: str
    image_size: int | None
    defaults = RoleDefaults()
    has_local_weights = True

    def __init__(self, response_cache_mb: int) -> None:
        self._response_cache = DiskCache("responses", response_cache_mb)
        self._resized_engines: dict[int, Engine] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # optimizers copy programs, and the copies must share the model

    @abstractmethod
    def get_identity(self) -> dict[str, Any]:
        """Return every property of the model that affects its output, as JSON values."""

    @abstractmethod
    def get_cache_key(self) -> str:
        """Return the model's part of the response cache key."""

    @abstractmethod
    def generate(self, request: GenerationRequest) -> Completion:
        """Run the model on a request, without the response cache."""

    def create_resized_engine(self, image_size: int) -> "Engine":
        """Create an engine for the same weights or server, whose images are `image_size` pixels long at most."""
        raise ModelError(f"the program sets image_size={image_size}, which {self.name} does not support")

    def describe(self) -> dict[str, Any]:
        """Return what a run's identity includes: the model's identity, and the role defaults that are set."""
        defaults = {name: value for name, value in self.defaults._asdict().items() if value is not None}
        return self.get_identity() | defaults

    def get_sent_turns(self, request: GenerationRequest) -> tuple[ChatTurn, ...]:
        """Return the chat that `generate` gives the model for `request`."""
        return request.turns

    def get_parameter_count(self) -> int | None:
        """Return the model's parameter count, or None if it is unknown."""
        return None

    def can_enforce(self, regex: str) -> bool:
        """Return whether decoding can be constrained to `regex`, as opposed to only validated against it."""
        return True

    def get_missing_capabilities(self) -> set[str]:
        """Return those of `LOGPROBS` and `PREFILL` that the engine does not support."""
        return set()

    def require_capabilities(self, capabilities: set[str], requester: str) -> None:
        """Check that the engine supports all `capabilities`.

        Args:
            capabilities: Any of `LOGPROBS` and `PREFILL`. If it is empty, no server is probed.
            requester: What needs them, as the subject of the error message.

        Raises:
            ModelError: A capability is missing.
        """
        missing = capabilities and capabilities & self.get_missing_capabilities()
        if missing:
            raise ModelError(f"{requester} needs {' and '.join(sorted(missing))}, which {self.name} does not offer")

    def generate_cached(self, request: GenerationRequest) -> Completion:
        """Look up a request in the response cache, or else generate its completion.

        Args:
            request: The request. Only deterministic requests are cached. Responses of earlier runs are read as
                `track_cost` specifies, and those of the open response scope always.

        Returns:
            The completion with its log-probability. One with an `error` is never cached.
        """
        if get_dry_run() and not self.is_simulated:
            raise ModelError(f"a dry run can't simulate {self.name}, whose LM was built before it; pass `config`")
        key = compute_fingerprint(self.get_cache_key(), request.get_identity())
        meter = get_cost_meter()
        reads_earlier_runs = self.has_local_weights if meter.cache is None else meter.cache
        readable_keys = [key] if reads_earlier_runs else list_scoped_keys(key)
        for readable_key in readable_keys if request.is_deterministic else ():
            cached = self._response_cache.get(readable_key)
            if cached:
                meter.record(CostTotals(cached_calls=1))
                return Completion.from_cache(cached)
        raise_if_stopped()
        completion = add_probabilities(self.generate(request), request)
        if request.is_deterministic and not completion.error:
            serialized = completion.to_json()
            scoped_keys = [] if reads_earlier_runs and self.has_local_weights else register_scoped_keys(key)
            for written_key in [key, *scoped_keys]:
                self._response_cache.put(written_key, serialized)
        meter.record(CostTotals(calls=1))
        return completion

    def complete(self, request: Request) -> Response:
        """Serve a DSPy request. This is the method that `dspy.LM` calls.

        Args:
            request: The request. The adapter's requests have `RequestExtensions`.

        Returns:
            The response, with `ResponseMetadata` as its `provider_data`.

        Raises:
            RequestError: The completion is invalid, and the request is not the adapter's. The adapter raises its
                own error, which names the output field.
        """
        engine = self._select_resized_engine(request)
        if engine is not self:
            return engine.complete(request)
        is_from_adapter = bool(request.config.extensions)
        request = self._apply_defaults(request)
        call = record_call(request, request.model, self)
        generation_request = assign_seed(GenerationRequest.from_request(request))
        call.sent_turns = self.get_sent_turns(generation_request)
        completion = self.generate_cached(generation_request)
        if completion.error and not is_from_adapter:
            raise RequestError(f"{self.name} gave no answer: {completion.error}")
        # A constrained completion is always complete, even if the token budget closed it early.
        is_incomplete = completion.truncated and not is_from_adapter
        response = _build_response(completion, request.model, "length" if is_incomplete else "stop")
        call.completion = completion
        call.response = response
        return response

    def _select_resized_engine(self, request: Request) -> "Engine":
        """Return this engine, or its resized variant for a request that has images and sets another `image_size`."""
        image_size = cast(RequestExtensions, request.config.extensions or {}).get("image_size")
        if image_size is None or image_size == self.image_size or not GenerationRequest.from_request(request).images:
            return self
        if image_size not in self._resized_engines:
            engine = self.create_resized_engine(image_size)
            engine.defaults = self.defaults
            self._resized_engines.setdefault(image_size, engine)  # concurrent callers all get the first one
        return self._resized_engines[image_size]

    def _apply_defaults(self, request: Request) -> Request:
        """Put the role's system prompt before the request's own, and fill in an unset effort and temperature."""
        system_prompt, reasoning_effort, temperature, _ = self.defaults
        if temperature and request.config.temperature is None:
            request = replace(request, config=replace(request.config, temperature=temperature))
        if system_prompt and isinstance(request.system, str):
            request = replace(request, system=f"{system_prompt}\n\n{request.system}")
        elif system_prompt and request.system:
            request = replace(request, system=(TextPart(f"{system_prompt}\n\n"), *request.system))
        elif system_prompt:
            request = replace(request, system=system_prompt)
        extensions = dict(request.config.extensions or {})
        if reasoning_effort and not extensions.get("reasoning_effort"):
            extensions["reasoning_effort"] = reasoning_effort
            request = replace(request, config=replace(request.config, extensions=extensions))
        return request


def _build_response(completion: Completion, model: str, finish_reason: str) -> Response:
    logprobs = tuple(
        TokenLogprob(
            token.text,
            token.logprob,
            token_id=token.id,
            top=tuple(TopLogprob(*alternative) for alternative in token.alternatives),
        )
        for token in completion.tokens
    )
    metadata = ResponseMetadata(
        truncated=completion.truncated,
        cached=completion.cached,
        cost=completion.cost,
        error=completion.error,
        logprob=completion.logprob,
        probabilities=completion.probabilities,
        reasoning=completion.reasoning,
        first_token_probabilities=compute_first_token_probabilities(completion.tokens),
    )
    return Response(
        id=None,
        model=model,
        message=Message.assistant(completion.text),
        finish_reason=finish_reason,
        usage=Usage(input_tokens=completion.prompt_tokens, output_tokens=completion.completion_tokens),
        logprobs=logprobs or None,
        provider_data=metadata,
    )
