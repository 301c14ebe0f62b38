"""The exceptions that hopscope raises, grouped by what the user has to fix, and helpers that format error messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec

from pydantic import ValidationError

from hopscope.redaction import redact_secrets

_MAX_REPORTED_PROBLEMS = 3


class HopscopeError(Exception):
    """The base class of hopscope's exceptions. API keys are redacted from its message."""

    def __str__(self) -> str:
        return redact_secrets(super().__str__())


class InputError(HopscopeError):
    """A file, setting or argument is invalid. The command line exits with status 2."""


class ImageError(InputError):
    """An image is missing or can't be decoded. In a run, only the samples with that image fail."""


class ModelError(InputError):
    """A model or its library can't be found or loaded. It stops a run, because no sample could succeed."""


class ServerDownError(ModelError):
    """A server stopped responding. The run is interrupted, so the command line exits with status 1."""


class CostLimitError(ModelError):
    """The next request would exceed the cost limit. The run is interrupted, so the command line exits with status 1."""


class RequestError(HopscopeError):
    """A server rejected one request, or its response holds no answer. Only that sample fails."""


class ConsecutiveFailuresError(HopscopeError):
    """A run was stopped because too many consecutive samples failed."""


class RunDirectoryError(InputError):
    """A run directory is locked, is corrupt, or belongs to another run."""


def format_validation_error(error: ValidationError) -> str:
    """Format a pydantic error on one line.

    Args:
        error: The failed validation.

    Returns:
        The field path and message of the first three problems. Input values are omitted: they may be long or secret.
    """
    descriptions = []
    for problem in error.errors()[:_MAX_REPORTED_PROBLEMS]:
        field_path = ".".join(map(str, problem["loc"]))
        message = problem["msg"].removeprefix("Value error, ")
        descriptions.append(f"{field_path}: {message}" if field_path else message)
    return "; ".join(descriptions)


def format_unknown_name(kind: str, name: str, known: Iterable[str]) -> str:
    """Format the message for a name that is not among the valid ones.

    Args:
        kind: What the name denotes, such as "metric".
        name: The name as given.
        known: The valid names.

    Returns:
        A message that suggests the closest valid name, or lists them all if none is close.
    """
    valid_names = list(known)
    closest = get_close_matches(name.lower(), valid_names, n=1)
    suggestion = f"did you mean {closest[0]}?" if closest else f"use {', '.join(valid_names)}"
    return f"unknown {kind} {name!r}: {suggestion}"


def require_extra(extra: str, feature: str, *modules: str) -> None:
    """Check that an optional dependency group is installed.

    Args:
        extra: The name of the extra in pyproject.toml.
        feature: What needs it, for the message.
        modules: Top-level modules that the extra provides.

    Raises:
        ModelError: If any of `modules` is missing.
    """
    if not all(map(find_spec, modules)):
        raise ModelError(f"{feature} needs the {extra} extra: pip install '.[{extra}]' in a clone of hopscope")


def format_error(error: BaseException) -> str:
    """Return the message of any exception, unwrapped and with API keys redacted, for display or storage."""
    cause = find_hopscope_cause(error)
    if isinstance(cause, HopscopeError):
        return str(cause)
    return redact_secrets(f"{type(cause).__name__}: {cause}")


def find_hopscope_cause(error: BaseException) -> BaseException:
    """Return the first `HopscopeError` in the `__cause__` chain, where DSPy wraps it, or else `error` itself."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, HopscopeError):
        cause = cause.__cause__
    return cause or error
