"""Hold a value for the duration of a `with` block, also for threads that do not inherit context variables."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Generic, TypeVar

Value = TypeVar("Value")


class AmbientValue(Generic[Value]):
    """A context variable that falls back to the value of the process's most recently opened block.

    The threads of `dspy.Evaluate`, of the workbench and of a user's program start with an empty context, and would
    otherwise escape a cost limit.

    Args:
        name: The name of the context variable.
    """

    def __init__(self, name: str) -> None:
        self._variable: ContextVar[Value | None] = ContextVar(name, default=None)
        self._open_values: list[Value] = []

    def get(self) -> Value | None:
        """Return the value of the enclosing block, or else of the latest one that is open in any thread."""
        return self._variable.get() or next(iter(self._open_values[-1:]), None)

    def get_enclosing(self) -> Value | None:
        """Return the value of the enclosing block, without the fallback."""
        return self._variable.get()

    @contextmanager
    def bind(self, value: Value) -> Iterator[None]:
        """Set the value for the duration of a `with` block."""
        token = self._variable.set(value)
        self._open_values.append(value)
        try:
            yield
        finally:
            self._open_values.remove(value)
            self._variable.reset(token)
