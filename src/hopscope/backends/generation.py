"""Define the request and completion types that all engines share, and convert DSPy's requests to them."""

import base64
import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self, TypedDict, cast
from urllib.parse import urlparse
from urllib.request import url2pathname

from dspy.lm15 import ImagePart, Request, TextPart, UnsupportedFeatureError

from hopscope.data.image_loader import LazyImage
from hopscope.errors import InputError

DEFAULT_MAX_TOKENS = 512
MAX_PROMPT_CHARACTERS = 1_000_000
MAX_TOP_LOGPROBS = 20  # the limit of OpenAI's API
_UNSUPPORTED_OPTIONS = ("stop", "response_format", "frequency_penalty", "presence_penalty")

ChatTurn = tuple[str, tuple[str | LazyImage, ...]]  # a role, and its text and images in order


class RequestExtensions(TypedDict, total=False):
    """The `config.extensions` of a DSPy request.

    `image_size` selects the engine that takes the request. Each other key sets the `GenerationRequest` field of the
    same name.
    """

    regex: str | None
    schema: str | None
    description: str | None
    options: list[str]
    needs_probabilities: bool
    allows_truncation: bool
    reasoning_effort: str | None
    image_size: int


@dataclass(frozen=True)
class GenerationRequest:
    """A chat prompt with its constraint and sampling parameters.

    Attributes:
        turns: The chat. A system turn comes first. A final assistant turn is a prefill, which the completion continues.
        regex: The pattern that the completion must match, or None for unconstrained text.
        max_tokens: The token budget of the completion, without any reasoning.
        schema: The JSON schema of a completion that is JSON, for servers that take no regex.
        description: The format of any other completion in words, for those servers.
        top_logprobs: The number of alternatives to report for each token.
        options: All valid completions, if they can be listed.
        needs_probabilities: Whether a completion without the probabilities of `options` is an error.
        allows_truncation: Whether a completion that a server truncated at `max_tokens` is usable, as a rationale is.
        stop_event: Once it is set, the local engine aborts the request. It is not part of the request's identity.
    """

    turns: tuple[ChatTurn, ...]
    regex: str | None = None
    max_tokens: int = DEFAULT_MAX_TOKENS
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int | None = None
    seed: int | None = None
    schema: str | None = None
    description: str | None = None
    top_logprobs: int = 0
    options: tuple[str, ...] = ()
    needs_probabilities: bool = False
    allows_truncation: bool = True
    reasoning_effort: str | None = None
    stop_event: threading.Event | None = field(default=None, compare=False)

    @classmethod
    def from_request(cls, request: Request) -> Self:
        """Convert a DSPy request.

        Args:
            request: The request, with any `RequestExtensions` in its config.

        Returns:
            The equivalent engine request.

        Raises:
            UnsupportedFeatureError: The request has tools, an unsupported option, or a part that is no text or image.
            InputError: The prompt is longer than `MAX_PROMPT_CHARACTERS`.
        """
        config = request.config
        if request.tools or any(getattr(config, name) for name in _UNSUPPORTED_OPTIONS):
            raise UnsupportedFeatureError(
                f"hopscope takes no tools, {', '.join(_UNSUPPORTED_OPTIONS)}: use the adapter"
            )
        extensions = cast(RequestExtensions, config.extensions or {})
        options = tuple(extensions.get("options", ()))
        return cls(
            turns=_convert_turns(request),
            regex=extensions.get("regex"),
            max_tokens=config.max_tokens or DEFAULT_MAX_TOKENS,
            temperature=config.temperature or 0.0,
            top_p=1.0 if config.top_p is None else config.top_p,
            top_k=config.top_k,
            seed=config.seed,
            schema=extensions.get("schema"),
            description=extensions.get("description"),
            top_logprobs=MAX_TOP_LOGPROBS if options else config.logprobs or 0,
            options=options,
            needs_probabilities=extensions.get("needs_probabilities", False),
            allows_truncation=extensions.get("allows_truncation", True),
            reasoning_effort=extensions.get("reasoning_effort"),
        )

    @property
    def images(self) -> list[LazyImage]:
        """The images of all turns, in prompt order."""
        return [part for _, parts in self.turns for part in parts if isinstance(part, LazyImage)]

    @property
    def prefill(self) -> str | None:
        """The text of a final assistant turn."""
        role, parts = self.turns[-1]
        return "".join(map(str, parts)) if role == "assistant" else None

    @property
    def is_deterministic(self) -> bool:
        """Whether the request is greedy or seeded, so that its completion can be cached."""
        return not self.temperature or self.seed is not None

    @property
    def is_stopped(self) -> bool:
        """Whether the caller no longer waits for the completion."""
        return self.stop_event is not None and self.stop_event.is_set()

    def get_identity(self) -> dict[str, Any]:
        """Return all fields as JSON values, with each image replaced by its content digest."""
        turns = [
            (role, [part if isinstance(part, str) else [part.digest] for part in parts]) for role, parts in self.turns
        ]
        return {name: value for name, value in vars(self).items() if name != "stop_event"} | {"turns": turns}


class CompletionToken(NamedTuple):
    """A generated token. `alternatives` has the most probable tokens at its position, with their log-probabilities."""

    text: str
    logprob: float
    alternatives: Sequence[tuple[str, float]] = ()
    id: int | None = None


@dataclass(frozen=True)
class Completion:
    """The result of a `GenerationRequest`.

    Attributes:
        text: The answer, without any reasoning or prefill.
        tokens: The tokens of `text`. Empty if a server reports no log-probabilities.
        truncated: Whether generation reached the token budget.
        completion_tokens: The number of generated tokens, reasoning included.
        cost: The price in dollars, if it is known.
        error: The reason why `text` is not a valid answer.
        logprob: The log-probability of `text` among the completions that the request allows.
        probabilities: The probability of each of the request's `options`, if it needs them.
        cached: Whether it came from the response cache.
        reasoning: The text that the model wrote before its answer, without the enclosing tags.
        raw_text: The answer as a server sent it, such as the JSON object around `text`.
    """

    text: str
    tokens: list[CompletionToken]
    truncated: bool
    prompt_tokens: int
    completion_tokens: int
    cost: float | None = None
    error: str | None = None
    logprob: float | None = None
    probabilities: dict[str, float] | None = None
    cached: bool = False
    reasoning: str | None = None
    raw_text: str | None = None

    def to_json(self) -> bytes:
        """Serialize the completion for the response cache."""
        return json.dumps({name: value for name, value in vars(self).items() if value is not None}).encode()

    @classmethod
    def from_cache(cls, serialized: bytes) -> Self:
        """Deserialize the output of `to_json`, and mark it as cached."""
        values = json.loads(serialized)
        values["tokens"] = [CompletionToken(*token) for token in values["tokens"]]
        values["cached"] = True
        return cls(**values)


def build_image_part(image: LazyImage) -> ImagePart:
    """Wrap an image as a part of a DSPy message.

    Args:
        image: An image file or embedded image.

    Returns:
        The part. A file is referenced by its URL, which keeps megabytes of base64 out of requests and DSPy's history.
    """
    if isinstance(image.source, Path):
        return _build_file_part(image.source.absolute())
    return _build_inline_part(image.source)


@lru_cache(maxsize=1024)
def _build_file_part(path: Path) -> ImagePart:
    return ImagePart(url=path.as_uri())


@lru_cache(maxsize=64)
def _build_inline_part(content: bytes) -> ImagePart:
    return ImagePart(data=base64.b64encode(content).decode())


@lru_cache(maxsize=1024)
def _parse_file_url(url: str) -> Path:
    return Path(url2pathname(urlparse(url).path))


@lru_cache(maxsize=64)
def _decode_inline_image(data: str) -> LazyImage:
    return LazyImage.from_bytes(base64.b64decode(data))


def _convert_turns(request: Request) -> tuple[ChatTurn, ...]:
    turns = [(message.role, tuple(map(_convert_part, message.parts))) for message in request.messages]
    if isinstance(request.system, str):
        turns.insert(0, ("system", (request.system,)))
    elif request.system:
        turns.insert(0, ("system", tuple(map(_convert_part, request.system))))
    character_count = sum(len(part) for _, parts in turns for part in parts if isinstance(part, str))
    if character_count > MAX_PROMPT_CHARACTERS:
        raise InputError(f"the prompt is longer than {MAX_PROMPT_CHARACTERS:,} characters: it has {character_count:,}")
    return tuple(turns)


def _convert_part(part: Any) -> str | LazyImage:
    if isinstance(part, TextPart):
        return part.text
    if isinstance(part, ImagePart) and part.data is not None:
        return _decode_inline_image(part.data)
    if isinstance(part, ImagePart) and (part.url or "").startswith("file:"):
        return LazyImage.from_path(_parse_file_url(part.url))
    raise UnsupportedFeatureError("hopscope takes only text and local or embedded images, and downloads nothing")
