"""Decide which cached responses a call may read: those of its own run, and those of earlier runs only if allowed.

A scope is one invocation of a library function, together with the interrupted invocations that it resumes. Its token is
part of a cache key.
"""

import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import wraps
from hashlib import sha256
from inspect import signature
from os import fsencode
from pathlib import Path
from typing import ParamSpec, TypeVar

from hopscope.backends.ambient import AmbientValue
from hopscope.backends.cost_meter import unwrap_cost_limit_error
from hopscope.config import get_cache_directory

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


@dataclass(eq=False)
class ResponseScope:
    """The cached responses that belong to one run.

    Attributes:
        tokens: The token of the outermost scope and, if it differs, that of the innermost resumable one.
        state_directory: Holds the token and the submitted batches until the run is complete. None if it can't resume.
        keys_by_new_token: For each token that this process created, the keys that it has stored. Any other key is a
            miss without a database query, which takes a fifth of the client's time for a request.
    """

    tokens: tuple[str, ...]
    state_directory: Path | None = None
    keys_by_new_token: dict[str, set[str]] = field(default_factory=dict)


CURRENT_SCOPE: AmbientValue[ResponseScope] = AmbientValue("response_scope")


def use_response_scope(
    get_checkpoint_path: Callable[[Path], Path] | None = None,
    path_parameter: str = "out",
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Decorate a library function, so that its calls share responses with each other and with no earlier run.

    Args:
        get_checkpoint_path: For a function that resumes, maps its path argument to the path that an interrupted
            invocation leaves. While that path exists, the next invocation continues the same scope.
        path_parameter: The parameter whose value identifies the run.

    Returns:
        The decorator.
    """

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        @wraps(function)
        def call_in_scope(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            path = signature(function).bind(*args, **kwargs).arguments.get(path_parameter)
            if get_checkpoint_path is None or not isinstance(path, str | Path):
                with open_response_scope():
                    return function(*args, **kwargs)
            run_name = f"{function.__name__} {Path(path).resolve()}"
            with open_response_scope(run_name, get_checkpoint_path(Path(path)).exists()) as scope:
                result = function(*args, **kwargs)
            assert scope.state_directory is not None
            # A rerun retries the failed questions, whose successful calls stay in the scope.
            is_run_directory = path_parameter == "out" and Path(path).is_dir()
            has_failures = is_run_directory and isinstance(result, Mapping) and result.get("errors")
            shutil.rmtree(scope.state_directory / ("batches" if has_failures else ""), ignore_errors=True)
            return result

        return call_in_scope

    return decorate


@contextmanager
def open_response_scope(run_name: str | None = None, is_resuming: bool = False) -> Iterator[ResponseScope]:
    """Open a scope, or continue the enclosing one.

    Args:
        run_name: For a run that can resume, the name under which its token is stored.
        is_resuming: Whether a token that is stored under that name is reused.

    Yields:
        The scope.
    """
    parent = CURRENT_SCOPE.get_enclosing()
    if run_name is not None:
        directory = get_cache_directory() / "unfinished" / sha256(fsencode(run_name)).hexdigest()
        outer_tokens = parent.tokens[:1] if parent else ()
        token = _load_token(directory, is_resuming)
        scope = ResponseScope((*outer_tokens, token), directory, dict(parent.keys_by_new_token) if parent else {})
        if not is_resuming:
            scope.keys_by_new_token[token] = set()
    elif parent:
        scope = parent
    else:
        token = secrets.token_hex(16)
        scope = ResponseScope((token,), keys_by_new_token={token: set()})
    with CURRENT_SCOPE.bind(scope), unwrap_cost_limit_error():
        yield scope


def list_scoped_keys(key: str) -> list[str]:
    """Return the cache keys under which the open scope may have stored the response of `key`."""
    scope = CURRENT_SCOPE.get()
    if scope is None:
        return []
    known_keys = scope.keys_by_new_token
    return [f"{token}:{key}" for token in scope.tokens if token not in known_keys or key in known_keys[token]]


def register_scoped_keys(key: str) -> list[str]:
    """Record that the open scope stores the response of `key`, and return the cache keys to store it under."""
    scope = CURRENT_SCOPE.get()
    for stored_keys in scope.keys_by_new_token.values() if scope else ():
        stored_keys.add(key)
    return list_scoped_keys(key)


def _load_token(directory: Path, is_resuming: bool) -> str:
    """Read the stored token, or else store a new one. An unwritable cache costs only the reuse of responses."""
    token_file = directory / "token"
    with suppress(OSError, ValueError):
        stored_token = token_file.read_text(encoding="ascii") if is_resuming else None
        if stored_token:
            return stored_token
    token = secrets.token_hex(16)
    shutil.rmtree(directory, ignore_errors=True)
    with suppress(OSError):
        directory.mkdir(parents=True)
        token_file.write_text(token, encoding="ascii")
    return token
