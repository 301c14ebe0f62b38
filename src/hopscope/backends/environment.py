"""Give an environment variable a temporary default, for libraries that take a setting in no other way."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def use_environment_default(name: str, value: str) -> Iterator[None]:
    """Set the variable `name` to `value` within the block, unless the user has set it."""
    is_set_by_user = name in os.environ
    os.environ.setdefault(name, value)
    try:
        yield
    finally:
        if not is_set_by_user:
            del os.environ[name]
